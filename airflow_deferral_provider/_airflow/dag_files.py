"""Names a DAG file so that another machine can find the same version of it, and loads it there."""

from __future__ import annotations

import inspect
import os
import signal
import sys
from pathlib import Path
from typing import Any, NamedTuple

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2


class DagFile(NamedTuple):
    #: None stands for the DAGs folder, as on Airflow 2 and under ``airflow dags test``.
    bundle: str | None
    version: str | None
    #: Within the bundle. It is absolute for a file that lies outside.
    path: str


def file_of(ti: Any) -> DagFile:
    """On a worker: where this task came from."""
    bundle = getattr(ti, "bundle_instance", None)
    path, root = Path(ti.task.dag.fileloc), Path(bundle.path) if bundle else root_of(None, None)
    within = str(path.relative_to(root) if path.is_relative_to(root) else path)
    return DagFile(bundle.name, bundle.version, within) if bundle else DagFile(None, None, within)


def impersonated_user(task: Any) -> str | None:
    """The user that a worker would run this task as, if that is not its own."""
    user: str | None = task.run_as_user or sdk.conf.get("core", "default_impersonation", fallback=None)
    return user or None


def root_of(bundle: str | None, version: str | None) -> Path:
    """The folder of a bundle on this machine. This may check a repository out."""
    if bundle is None:
        from airflow.settings import DAGS_FOLDER

        return Path(DAGS_FOLDER)
    from airflow.dag_processing.bundles.manager import DagBundlesManager

    found = DagBundlesManager().get_bundle(name=bundle, version=version)
    found.initialize()
    return Path(found.path)


def on_disk(path: Path) -> Path:
    """The file itself, or the zip archive that it is in."""
    from airflow.utils.file import correct_maybe_zipped

    return Path(correct_maybe_zipped(os.fspath(path)))


def load(root: Path, path: Path) -> dict[str, Any]:
    """The DAGs of a file, as a worker gets them: after the cluster policies. Raises ``ImportError``."""
    if str(root) not in sys.path:
        sys.path.append(str(root))
    options = {"safe_mode": False, "load_op_links": False}
    if "include_examples" in inspect.signature(sdk.DagBag).parameters:
        options["include_examples"] = False
    bag = sdk.DagBag(str(path), **options)  # type: ignore[arg-type]
    signal.signal(signal.SIGSEGV, signal.SIG_DFL)  # under DagBag's handler, a crash repeats for ever
    if bag.import_errors and not bag.dags:
        raise ImportError(next(iter(bag.import_errors.values())).strip().splitlines()[-1])
    if not IS_AIRFLOW_2:
        _allow_xcom_classes(bag.dags)
    return dict(bag.dags)


def _allow_xcom_classes(dags: dict[str, Any]) -> None:
    import structlog
    from airflow.sdk.execution_time import task_runner

    if register := getattr(task_runner, "_register_deserialization_allowed_classes", None):
        for dag in dags.values():
            register(dag, structlog.get_logger())
