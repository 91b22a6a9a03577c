"""
The plugin that adds the Waits page to Airflow's UI. Airflow finds it through an entry point.

Every task loads every plugin, so the page's own code is imported only when the API server first needs it.
"""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

from airflow.plugins_manager import AirflowPlugin

from airflow_deferral_provider._airflow.sdk import HAS_EMBEDDED_VIEWS, conf

__all__ = ["WaitsPlugin"]

_PREFIX = "/deferral"


class _LazyApp:
    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        from airflow_deferral_provider.ui._app import app

        await app(scope, receive, send)


def _views() -> list[dict[str, str]]:
    root = urlsplit(conf.get("api", "base_url", fallback=None) or "").path.rstrip("/") + _PREFIX
    icons = {"icon": f"{root}/static/icon.svg", "icon_dark_mode": f"{root}/static/icon-dark.svg"}
    return [
        {"name": "Waits", "destination": "nav", "url_route": "waits", "href": f"{root}/", **icons},
        {
            "name": "Waits",
            "destination": "dag",
            "url_route": "dag-waits",
            "href": f"{root}/?dag_id={{DAG_ID}}",
            **icons,
        },
    ]


class WaitsPlugin(AirflowPlugin):
    name = "deferral"
    if HAS_EMBEDDED_VIEWS:
        fastapi_apps = [{"name": "Waits", "app": _LazyApp(), "url_prefix": _PREFIX}]
        external_views = _views()
