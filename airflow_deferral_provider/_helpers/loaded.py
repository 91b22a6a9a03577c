"""The DAG files that one helper has loaded. They are all of one version of one bundle."""

from __future__ import annotations

import os
import sys
import time
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from airflow_deferral_provider._airflow import dag_files, task_context
from airflow_deferral_provider._airflow.dag_files import DagFile
from airflow_deferral_provider.sources import LastingFault

_GIVE_FILES = "Give the triggerer the same DAG files as the workers."


class Clash(BaseException):
    """A DAG file needs another module than one of the same name that this process has imported."""


class _Parse(NamedTuple):
    began: float
    dags: dict[str, Any]
    #: As the file left them. On a worker no other file would change them.
    environment: dict[str, str]
    path: list[str]
    folder: str
    #: By DAG id.
    jinja_envs: dict[str, Any]


class Loaded:
    def __init__(self) -> None:
        self._root: Path | None = None
        #: By the file's path.
        self._parses: dict[str, _Parse] = {}
        #: The one whose environment this process has.
        self._current: _Parse | None = None
        self._modules = set(sys.modules)
        #: The bundle's modules that this process has imported, and their files.
        self._imported: dict[str, str] = {}
        #: Of those files, and of the DAG files.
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
                self._imported[name] = path
                self._stamps.setdefault(path, _stamp(path))
        self._modules = set(sys.modules)

    def dags(self, file: DagFile, since: float) -> dict[str, Any]:
        """From a parse that began after ``since``: a DAG may depend on Variables or on the date."""
        if file.path not in self._parses or self._parses[file.path].began < since:
            began, self._current = time.monotonic(), None
            dags = self._parse(file)
            self._parses[file.path] = _Parse(began, dags, dict(os.environ), list(sys.path), os.getcwd(), {})
        self._enter(self._parses[file.path])
        return self._parses[file.path].dags

    def task(self, file: DagFile, dag_id: str, task_id: str, since: float) -> tuple[Any, Any]:
        """The task, and what to render its templates with."""
        dag = self.dags(file, since).get(dag_id)
        if dag is None or task_id not in dag.task_dict:
            cure = "Give the triggerer the workers' DAG files, environment and cluster policies."
            raise LastingFault(f"its copy of {file.path} has no task {dag_id}.{task_id}", cure=cure)
        if dag_id not in (jinja_envs := self._parses[file.path].jinja_envs):
            jinja_envs[dag_id] = task_context.jinja_env_of(dag)
        return dag.task_dict[task_id], jinja_envs[dag_id]

    def _enter(self, parse: _Parse) -> None:
        if parse is not self._current:
            self._current, now = parse, dict(os.environ)
            for name in now.keys() - parse.environment.keys():
                del os.environ[name]
            os.environ.update(parse.environment.items() - now.items())
            sys.path[:] = parse.path
            os.chdir(parse.folder)

    def _parse(self, file: DagFile) -> dict[str, Any]:
        try:
            self._root = self._root or dag_files.root_of(file.bundle, file.version)
        except Exception as error:
            raise LastingFault(
                f"it cannot open the DAG bundle {file.bundle}: {error}", cure=_GIVE_FILES
            ) from None
        path = dag_files.on_disk(self._root / file.path)
        if (stamp := _stamp(str(path))) is None:
            raise LastingFault(f"it has no DAG file {path}", cure=_GIVE_FILES)
        self._stamps[str(path)] = stamp
        searched = set(sys.path)
        try:
            return dag_files.load(self._root, path)
        except ImportError as error:
            cure = "Give the triggerer the workers' packages, files and environment."
            raise LastingFault(f"it cannot import {file.path}: {error}", cure=cure) from None
        finally:
            sys.path[:] = dict.fromkeys(sys.path)  # a file that adds a folder does so at every parse
            self._refuse_a_clash([str(folder) for folder in sys.path if folder not in searched])

    def _refuse_a_clash(self, new_folders: list[str]) -> None:
        for name, path in self._imported.items():
            spec = None if "." in name else PathFinder.find_spec(name, new_folders)
            if spec and spec.origin and os.path.realpath(spec.origin) != os.path.realpath(path):
                raise Clash


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
