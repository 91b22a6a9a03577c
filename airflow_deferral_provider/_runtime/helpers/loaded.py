"""The DAG files that one helper has loaded. They are all of one version of one bundle."""

from __future__ import annotations

import os
import sys
import time
from pathlib import Path
from typing import Any

from airflow_deferral_provider._airflow import dag_files, task_context
from airflow_deferral_provider._airflow.dag_files import DagFile
from airflow_deferral_provider._runtime.hint import Unfit

_GIVE_FILES = "Give the triggerer the same DAG files as the workers."


class Loaded:
    def __init__(self) -> None:
        self._root: Path | None = None
        #: By path: when the parse began, and the DAGs.
        self._files: dict[str, tuple[float, dict[str, Any]]] = {}
        #: By DAG id, each with the parse of the DAG that it belongs to.
        self._jinja_envs: dict[str, tuple[Any, Any]] = {}
        self._modules = set(sys.modules)
        #: Of every file in the bundle that this process has imported.
        self._stamps: dict[str, object] = {}

    def is_stale(self) -> bool:
        """Python cannot unload a module, so a helper that has an old one must go."""
        return any(_stamp(path) != stamp for path, stamp in self._stamps.items())

    def note_imports(self) -> None:
        if self._root is None or len(sys.modules) == len(self._modules):
            return
        for name in sys.modules.keys() - self._modules:
            path = vars(sys.modules[name]).get("__file__") if sys.modules[name] else None
            if isinstance(path, str) and Path(path).is_relative_to(self._root):
                self._stamps.setdefault(path, _stamp(path))
        self._modules = set(sys.modules)

    def dags(self, file: DagFile, since: float) -> dict[str, Any]:
        """From a parse that began after ``since``: a DAG may depend on Variables or on the date."""
        if file.path not in self._files or self._files[file.path][0] < since:
            self._files[file.path] = time.monotonic(), self._parse(file)
        return self._files[file.path][1]

    def task(self, file: DagFile, dag_id: str, task_id: str, since: float) -> tuple[Any, Any]:
        """The task, and what to render its templates with."""
        dag = self.dags(file, since).get(dag_id)
        if dag is None or task_id not in dag.task_dict:
            cure = "Give the triggerer the workers' DAG files, environment and cluster policies."
            raise Unfit(f"its copy of {file.path} has no task {dag_id}.{task_id}", cure)
        if dag_id not in self._jinja_envs or self._jinja_envs[dag_id][0] is not dag:
            self._jinja_envs[dag_id] = dag, task_context.jinja_env_of(dag)
        return dag.task_dict[task_id], self._jinja_envs[dag_id][1]

    def _parse(self, file: DagFile) -> dict[str, Any]:
        try:
            self._root = self._root or dag_files.root_of(file.bundle, file.version)
        except Exception as error:
            raise Unfit(f"it cannot open the DAG bundle {file.bundle}: {error}", _GIVE_FILES) from None
        path = dag_files.on_disk(self._root / file.path)
        if (stamp := _stamp(str(path))) is None:
            raise Unfit(f"it has no DAG file {path}", _GIVE_FILES)
        self._stamps[str(path)] = stamp
        try:
            return dag_files.load(self._root, path)
        except ImportError as error:
            cure = "Give the triggerer the workers' packages, files and environment."
            raise Unfit(f"it cannot import {file.path}: {error}", cure) from None


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
