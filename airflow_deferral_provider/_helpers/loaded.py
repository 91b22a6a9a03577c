"""The DAG files that one helper has loaded. They are all of one version of one bundle."""

from __future__ import annotations

import gc
import importlib
import math
import os
import posix
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from airflow_deferral_provider._airflow import dag_files, task_context
from airflow_deferral_provider._airflow.dag_files import DagFile
from airflow_deferral_provider.sources import LastingFault

#: Seconds for which a file that could not be loaded is not tried again.
_RETRY_AFTER = 30.0
_GIVE_FILES = "Give the triggerer the same DAG files as the workers."


class Unfit(BaseException):
    """
    Python cannot unload a module, so another helper must load the file.

    Either a module of the bundle has changed on disk, or this file needs another module of the same name.
    """

    def __init__(self, *, is_stale: bool) -> None:
        self.is_stale = is_stale


class Surroundings(NamedTuple):
    environment: dict[bytes, bytes]
    path: list[str]
    folder: str

    @classmethod
    def now(cls) -> Surroundings:
        return cls(dict(posix.environ), list(sys.path), os.getcwd())

    def replace(self, current: Surroundings) -> None:
        for name in current.environment.keys() - self.environment.keys():
            del os.environb[name]
        os.environb.update(self.environment.items() - current.environment.items())
        sys.path[:] = self.path
        os.chdir(self.folder)


class Parse(NamedTuple):
    began: float
    dags: dict[str, Any]
    #: The helper's own, and those that the file has left. On a worker, no other file would change them.
    helpers: Surroundings
    files: Surroundings
    root: Path
    #: By DAG id.
    jinja_envs: dict[str, Any]


class Loaded:
    def __init__(self) -> None:
        self._surroundings = Surroundings.now()
        self._bundle: dag_files.Bundle | None = None
        self._refreshed_at = -math.inf
        #: By the file's path. A factory of DAGs may have built other DAGs in each parse.
        self._parses: dict[str, list[Parse]] = {}
        self._failures: dict[tuple[str, str | None], tuple[float, LastingFault]] = {}
        self._stamps: dict[str, object] = {}
        self._modules = set(sys.modules)
        #: The bundle's modules that this process has imported, each with its file and that file's stamp.
        self._imported: dict[str, tuple[str, object]] = {}

    def parse(self, file: DagFile, task: Sequence[str] | None, since: float, *, is_outdated: bool) -> Parse:
        """
        One that has the task, given by its DAG's id and its own. Raises ``Unfit`` or ``LastingFault``.

        :param since: when the wait was deferred. Its worker has seen nothing newer than that.
        :param is_outdated: no parse from before then will do.
        """
        path = dag_files.on_disk(self._root(file, since) / file.path)
        if any(_stamp(each) != stamp for each, stamp in self._imported.values()):
            raise Unfit(is_stale=True)
        if (stamp := _stamp(str(path))) is None:
            raise LastingFault(f"it has no DAG file {path}", cure=_GIVE_FILES)
        if self._stamps.get(file.path) != stamp:
            self._stamps[file.path], self._parses[file.path] = stamp, []
            self._failures = {key: failure for key, failure in self._failures.items() if key[0] != file.path}
        fit = (each for each in reversed(self._parses[file.path]) if _has(each, task))
        if (parse := next(fit, None)) is None or (is_outdated and parse.began < since):
            parse = self._parse_unless_it_has_failed(file, path, task)
        if task and task[0] not in parse.jinja_envs:
            parse.jinja_envs[task[0]] = task_context.jinja_env_of(parse.dags[task[0]])
        return parse

    def import_for_pokes(self, parse: Parse, modules: Sequence[str]) -> None:
        """Or each fork would import them anew."""
        if missing := [name for name in modules if name not in sys.modules]:
            with self._leaving_no_trace():
                parse.files.replace(self._surroundings)
                for name in missing:
                    with suppress(Exception):
                        importlib.import_module(name)

    def _root(self, file: DagFile, since: float) -> Path:
        try:
            if self._bundle is None:
                self._refreshed_at, self._bundle = (
                    time.monotonic(),
                    dag_files.Bundle(file.bundle, file.version),
                )
            elif self._refreshed_at < since:  # as the worker has done
                self._refreshed_at = time.monotonic()
                self._bundle.refresh()
        except Exception as error:
            raise LastingFault(
                f"it cannot open the DAG bundle {file.bundle}: {error}", cure=_GIVE_FILES
            ) from None
        return self._bundle.root

    def _parse_unless_it_has_failed(self, file: DagFile, path: Path, task: Sequence[str] | None) -> Parse:
        key = file.path, "/".join(task or ())
        for known in ((file.path, None), key):
            if known in self._failures and time.monotonic() < self._failures[known][0]:
                raise self._failures[known][1]
        try:
            parse = self._parse(path, task[0] if task else None)
        except ImportError as error:
            cure = "Give the triggerer the workers' packages, files and environment."
            fault = LastingFault(f"it cannot import {file.path}: {error}", cure=cure)
            self._failures[file.path, None] = time.monotonic() + _RETRY_AFTER, fault
            raise fault from None
        others = [each for each in self._parses[file.path] if not each.dags.keys() <= parse.dags.keys()]
        self._parses[file.path] = [*others, parse]
        if not _has(parse, task):
            cure = "Give the triggerer the workers' DAG files, environment and cluster policies."
            fault = LastingFault(f"its copy of {file.path} has no task {'.'.join(task or ())}", cure=cure)
            self._failures[key] = time.monotonic() + _RETRY_AFTER, fault
            raise fault
        return parse

    def _parse(self, path: Path, dag_id: str | None) -> Parse:
        assert self._bundle is not None
        began, own = time.monotonic(), self._surroundings
        with self._leaving_no_trace():
            try:
                dags = self._bundle.load(path, dag_id)
            finally:
                self._refuse_a_clash([str(folder) for folder in sys.path if folder not in own.path])
            return Parse(began, dags, own, Surroundings.now(), self._bundle.root, {})

    @contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        """But for the modules that the block imports."""
        try:
            yield
        finally:
            self._surroundings.replace(Surroundings.now())
            self._note_imports()
            gc.collect()
            gc.freeze()  # or each fork's first collection would copy every page that it shares

    def _note_imports(self) -> None:
        assert self._bundle is not None
        for name in sys.modules.keys() - self._modules:
            # A DAG file itself can be loaded again.
            if is_within(name, self._bundle.root) and dag_files.plain_module_name(name) == name:
                path = str(sys.modules[name].__file__)
                self._imported[name] = path, _stamp(str(dag_files.on_disk(Path(path))))
        self._modules = set(sys.modules)

    def _refuse_a_clash(self, new_folders: list[str]) -> None:
        assert self._bundle is not None
        own_folders = [folder for folder in new_folders if folder != str(self._bundle.root)]
        for name, (path, _) in self._imported.items():
            spec = None if "." in name else PathFinder.find_spec(name, own_folders)
            if spec and spec.origin and os.path.realpath(spec.origin) != os.path.realpath(path):
                raise Unfit(is_stale=False)


def _has(parse: Parse, task: Sequence[str] | None) -> bool:
    return not task or (task[0] in parse.dags and task[1] in parse.dags[task[0]].task_dict)


def is_within(module: str, root: Path) -> bool:
    path = vars(sys.modules[module]).get("__file__") if sys.modules[module] else None
    return isinstance(path, str) and Path(path).is_relative_to(root)


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
