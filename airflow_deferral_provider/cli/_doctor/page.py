"""Checks that Airflow's UI offers the Waits page to all who may see its tasks."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator

from airflow_deferral_provider._airflow.sdk import HAS_EMBEDDED_VIEWS, conf
from airflow_deferral_provider.cli._doctor.finding import Finding


def examine() -> Iterator[Finding]:
    if not HAS_EMBEDDED_VIEWS or "FabAuthManager" not in str(conf.get("core", "auth_manager")):
        return
    try:
        roles = ", ".join(_roles_without_plugins())
    except Exception:  # FAB may be installed only on the API server
        roles = "FAB's stock Viewer and User"
    if roles:
        message = f'Airflow lists it only for roles with "can read on Plugins", which these lack: {roles}.'
        cure = (
            "Run `airflow roles add-perms ROLE -a can_read -r Plugins`, "
            "or have those users open /deferral/ directly."
        )
        yield Finding("note", "Waits page", message, cure)
    else:
        yield Finding("ok", "Waits page", "It is listed for every role that may read task instances.")


def _roles_without_plugins() -> Iterator[str]:
    from airflow.utils.session import create_session
    from sqlalchemy import select

    model = pkgutil.resolve_name("airflow.providers.fab.auth_manager.models:Role")
    with create_session() as session:
        for role in session.scalars(select(model).order_by(model.name)).unique():
            readable = {each.resource.name for each in role.permissions if each.action.name == "can_read"}
            if "Task Instances" in readable and "Plugins" not in readable:
                yield role.name
