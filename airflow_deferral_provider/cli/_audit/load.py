"""Imports DAG files through Airflow's own DagBag, and notes where each task is built."""

from __future__ import annotations

import inspect
import os
import re
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from airflow.utils.file import find_dag_file_paths
from rich.progress import Progress

from airflow_deferral_provider._airflow.sdk import DAG, BaseOperator, DagBag, conf
from airflow_deferral_provider.cli._audit.source import Place, SourceFile
from airflow_deferral_provider.cli._report import Misuse


class Folder:
    """What was loaded."""

    def __init__(self, path: str) -> None:
        self.root = os.path.join(os.path.abspath(os.path.dirname(path) if os.path.isfile(path) else path), "")
        self.files: list[str] = []
        self.dags: dict[str, Any] = {}
        self.errors: dict[str, str] = {}
        self._sources: dict[str, SourceFile] = {}
        # By id, as operators compare by their arguments. The operator is kept so that its id stays taken.
        self._places: dict[int, tuple[Any, list[Place]]] = {}

    def source(self, path: str) -> SourceFile:
        return self._sources.setdefault(path, SourceFile(path))

    def relative(self, path: str) -> str:
        return path.removeprefix(self.root)

    def places(self, operator: Any) -> list[Place]:
        """The line that built it, then the lines that called that one."""
        _, places = self._places.get(id(operator), (None, []))
        return places or [Place(self.source(operator.dag.fileloc), 1)]

    def note(self, operator: Any) -> None:
        if id(operator) in self._places:  # a mapped task is added again by each `>>`
            return
        places = []
        frame = inspect.currentframe()
        while frame and frame.f_code is not load.__code__:
            path = frame.f_code.co_filename
            if path.startswith(self.root) and "site-packages" not in self.relative(path):
                places.append(Place(self.source(path), frame.f_lineno))
                if frame.f_code.co_name == "<module>":
                    break
            frame = frame.f_back
        self._places[id(operator)] = operator, places


def load(path: str, progress: Progress) -> Folder:
    folder = Folder(path)
    safe_mode = conf.getboolean("core", "dag_discovery_safe_mode")
    folder.files = _dag_files(os.path.abspath(path), safe_mode)
    bag = DagBag(folder.root, collect_dags=False)
    with _noting_tasks(folder), _importable(folder.root.rstrip(os.sep)):
        for file in progress.track(folder.files, description="Loading DAG files"):
            try:
                bag.process_file(file, safe_mode=safe_mode)
            except KeyboardInterrupt:
                raise
            except BaseException as error:  # older versions let SystemExit through
                bag.import_errors[file] = f"{type(error).__name__}: {error}"
    folder.dags = dict(sorted(bag.dags.items()))
    folder.errors = {os.path.join(folder.root, file): text for file, text in bag.import_errors.items()}
    return folder


def _dag_files(path: str, safe_mode: bool) -> list[str]:
    if not os.access(path, os.R_OK):
        raise Misuse(f"{path} cannot be read")
    if os.path.isfile(path):
        if not path.endswith(".py") and not zipfile.is_zipfile(path):
            raise Misuse(f"{path} is neither a Python file nor a zip file")
        return [path]
    try:
        return sorted(find_dag_file_paths(path, safe_mode))
    except (OSError, RuntimeError, ValueError, re.error) as error:  # a loop of links, a bad .airflowignore
        raise Misuse(f"cannot list {path}: {error}") from None


@contextmanager
def _importable(path: str) -> Iterator[None]:
    """As under Airflow, DAG files may import their neighbours."""
    before = sys.path[:]
    sys.path.append(path)
    try:
        yield
    finally:
        sys.path[:] = before


@contextmanager
def _noting_tasks(folder: Folder) -> Iterator[None]:
    metaclass: Any = type(BaseOperator)
    dag_class: Any = DAG
    construct, add_task = metaclass.__call__, dag_class.add_task

    def noting_construct(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        operator = construct(cls, *args, **kwargs)
        folder.note(operator)
        return operator

    def noting_add_task(dag: Any, task: Any) -> None:
        if not isinstance(task, BaseOperator):  # mapped
            folder.note(task)
        add_task(dag, task)

    metaclass.__call__, dag_class.add_task = noting_construct, noting_add_task
    try:
        yield
    finally:
        del metaclass.__call__
        dag_class.add_task = add_task
