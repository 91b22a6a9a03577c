"""Names a DAG file so that another machine can find the same version of it, and loads it there."""

from __future__ import annotations

import inspect
import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2

_PARSING_CONTEXT = "_AIRFLOW_PARSING_CONTEXT_DAG_ID"


class DagFile(NamedTuple):
    #: None stands for the DAGs folder, as on Airflow 2 and under ``airflow dags test``.
    bundle: str | None
    version: str | None
    #: Within the bundle. It is absolute for a file that lies outside.
    path: str


def file_of(ti: Any) -> DagFile:
    """On a worker: where this task came from."""
    bundle = getattr(ti, "bundle_instance", None)
    path, root = Path(ti.task.dag.fileloc), Path(bundle.path) if bundle else _dags_folder()
    within = str(path.relative_to(root) if path.is_relative_to(root) else path)
    return DagFile(bundle.name, bundle.version, within) if bundle else DagFile(None, None, within)


def impersonated_user(task: Any) -> str | None:
    """The user that a worker would run this task as, if that is not its own."""
    user: str | None = task.run_as_user or sdk.conf.get("core", "default_impersonation", fallback=None)
    return user or None


def _dags_folder() -> Path:
    from airflow.settings import DAGS_FOLDER

    return Path(DAGS_FOLDER)


class Bundle:
    """One version of a DAG bundle on this machine, for as long as the process lives."""

    def __init__(self, name: str | None, version: str | None) -> None:
        """This may check a repository out."""
        self._name, self._version = name, version
        self.root = _dags_folder()
        if name is not None:
            self._open()
        if name is not None and version is not None:
            from airflow.dag_processing.bundles import base

            # Clean-up goes by these locks, and on a triggerer nothing else runs it.
            self._lock = base.BundleVersionLock(bundle_name=name, bundle_version=version).__enter__()
            if sdk.conf.getint("dag_processor", "stale_bundle_cleanup_interval", fallback=0) > 0:
                with suppress(Exception):
                    base.BundleUsageTrackingManager().remove_stale_bundle_versions()

    def refresh(self) -> None:
        if self._name is not None and self._version is None:
            self._open()

    def _open(self) -> None:
        from airflow.dag_processing.bundles.manager import DagBundlesManager

        found = DagBundlesManager().get_bundle(name=str(self._name), version=self._version)
        found.initialize()
        self.root = Path(found.path)

    def load(self, path: Path, dag_id: str | None) -> dict[str, Any]:
        """
        The DAGs of a file, as a worker gets them: after the cluster policies. Raises ``ImportError``.

        It changes ``sys.path`` and the environment.
        """
        if str(self.root) not in sys.path:
            sys.path.append(str(self.root))
        if dag_id is not None:  # for get_parsing_context(), with which a factory builds only this DAG
            os.environ[_PARSING_CONTEXT] = dag_id
        known = inspect.signature(sdk.DagBag).parameters
        optional = {
            "include_examples": False,
            "bundle_name": self._name,
            "bundle_path": self._name and self.root,
        }
        options: dict[str, Any] = {name: value for name, value in optional.items() if name in known}
        bag = sdk.DagBag(str(path), safe_mode=False, load_op_links=False, **options)
        os.environ.pop(_PARSING_CONTEXT, None)
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)  # under DagBag's handler, a crash repeats for ever
        if bag.import_errors and not bag.dags:
            raise ImportError(next(iter(bag.import_errors.values())).strip().splitlines()[-1])
        if not IS_AIRFLOW_2:
            _allow_xcom_classes(bag.dags)
        return dict(bag.dags)


def on_disk(path: Path) -> Path:
    """The file itself, or the zip archive that it is in."""
    from airflow.utils.file import correct_maybe_zipped

    return Path(correct_maybe_zipped(os.fspath(path)))


def _allow_xcom_classes(dags: dict[str, Any]) -> None:
    import structlog
    from airflow.sdk.execution_time import task_runner

    if register := getattr(task_runner, "_register_deserialization_allowed_classes", None):
        for dag in dags.values():
            register(dag, structlog.get_logger())


def plain_module_name(name: str) -> str:
    """Airflow loads a DAG file under a name that it makes from the path, and that ends in the file's own."""
    return re.sub("^unusual_prefix_[0-9a-f]+_", "", name)
