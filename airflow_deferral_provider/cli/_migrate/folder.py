"""Takes each file of a folder in turn, so that a fault in one leaves the others to be done."""

from __future__ import annotations

import argparse
import difflib
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.progress import Progress

from airflow_deferral_provider.cli._migrate.classes import sensor_names
from airflow_deferral_provider.cli._migrate.files import SourceFile, python_files
from airflow_deferral_provider.cli._migrate.modules import Module, Modules
from airflow_deferral_provider.cli._migrate.others import Others
from airflow_deferral_provider.cli._migrate.outcomes import UNFINISHED, Sensor
from airflow_deferral_provider.cli._migrate.rewrite import rewrite
from airflow_deferral_provider.cli._migrate.source import EditableFile, parse

_FILE_FAULTS = (OSError, ValueError, RecursionError)


class Migration:
    def __init__(self, root: Path, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._has_failed = False
        self.data: dict[str, Any] = {"written": arguments.write}
        self.data |= {key: [] for key in ("changes", "left", "notes", "sensors")}
        self.paths = python_files(root, on_error=lambda error: self._fail(error.filename, 0, error))

    def run(self, progress: Progress) -> None:
        modules = Modules(self._modules(progress))
        mention = re.compile("|".join(["(?i:sensor)", *sensor_names(modules)]).encode())
        for path in progress.track(self.paths, description="Reading files"):
            try:
                if file := SourceFile.read(path, mention):
                    self._migrate(file, modules)
            except SyntaxError as error:
                self._fail(path, error.lineno or 0, f"It is not valid Python: {error.msg}")
            except _FILE_FAULTS as error:
                self._fail(path, 0, error)

    @property
    def is_finished(self) -> bool:
        is_pending = self.data["changes"] and not self._arguments.write
        is_waiting = any(each["outcome"] in UNFINISHED for each in self.data["sensors"])
        return not (is_pending or is_waiting or self._has_failed)

    def _modules(self, progress: Progress) -> Iterator[Module]:
        for path in progress.track(self.paths, description="Following imports"):
            with suppress(SyntaxError, *_FILE_FAULTS):  # it is reported later, if it may hold a sensor
                if file := SourceFile.read(path, re.compile(rb"class|import")):
                    yield Module.read(path, file.text)

    def _migrate(self, file: SourceFile, modules: Modules) -> None:
        path, source = file.path, EditableFile(file.text)
        others = Others(source, modules.by_file.get(path) or Module.read(path, file.text), modules)
        result = rewrite(source, imports_only=self._arguments.imports_only, as_it_is=others.way_in_as_it_is)
        sensors = sorted([*result.sensors, *others.find()])
        try:
            self._change(file, result.text)
        except _FILE_FAULTS as error:
            self._fail(path, 0, error)
            sensors = [_unmoved(each) for each in sensors]
        else:
            self.data["notes"] += [_entry(path, *item) for item in result.notes]
        left = {*result.left, *((each.line, each.reason) for each in sensors if each.outcome == "left")}
        self.data["left"] += [_entry(path, *item) for item in sorted(left)]
        self.data["sensors"] += [
            _entry(path, each.line, each.reason) | {"class": each.name, "outcome": each.outcome}
            for each in sensors
        ]

    def _change(self, file: SourceFile, text: str) -> None:
        if text == file.text:
            return
        try:
            parse(text)
        except SyntaxError:
            raise ValueError("Its layout could not be rewritten safely. Change it by hand.") from None
        if self._arguments.write:
            file.replace(text)
        self.data["changes"].append({"file": str(file.path), "diff": _diff(file.path, file.text, text)})

    def _fail(self, path: object, line: int, reason: object) -> None:
        self._has_failed = True
        self.data["left"].append(_entry(path, line, reason))


def _unmoved(sensor: Sensor) -> Sensor:
    is_moved = sensor.outcome == "moved"
    return sensor._replace(outcome="left", reason="Its file could not be changed.") if is_moved else sensor


def _entry(path: object, line: int, reason: object) -> dict[str, Any]:
    return {"file": str(path), "line": line, "reason": str(reason)}


def _diff(path: Path, old: str, new: str) -> str:
    # Not splitlines(), which also breaks at form feeds and the like.
    before, after = ([f"{line}\n" for line in text.removesuffix("\n").split("\n")] for text in (old, new))
    return "".join(difflib.unified_diff(before, after, str(path), str(path)))
