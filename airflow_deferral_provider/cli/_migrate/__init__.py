"""``migrate``: moves DAG files from the official sensors to this provider's."""

from __future__ import annotations

import argparse
import difflib
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.text import Text

from airflow_deferral_provider.cli._migrate.files import SourceFile, python_files
from airflow_deferral_provider.cli._report import Misuse, Report, printable, table

if TYPE_CHECKING:
    from rich.progress import Progress

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def run(arguments: argparse.Namespace, progress: Progress) -> Report:
    root = Path(arguments.dags_folder)
    if not root.exists():
        raise Misuse(f"{root} does not exist")
    if importlib.util.find_spec("libcst") is None:
        raise Misuse("migrate needs LibCST: pip install 'airflow-deferral-provider[cli]'")
    from airflow_deferral_provider.cli._migrate.rewrite import rewrite

    data: dict[str, Any] = {"written": arguments.write, "changes": [], "left": [], "notes": []}
    paths = python_files(root, on_error=lambda error: data["left"].append(_entry(error.filename, 0, error)))
    for path in progress.track(paths, description="Reading files"):
        try:
            if (file := SourceFile.read(path)) is None:
                continue
            result = rewrite(file.text, imports_only=arguments.imports_only)
            if result.text != file.text:
                if arguments.write:
                    file.replace(result.text)
                data["changes"].append({"file": str(path), "diff": _diff(path, file.text, result.text)})
            data["left"] += [_entry(path, *item) for item in result.left]
            data["notes"] += [_entry(path, *item) for item in result.notes]
        except SyntaxError as error:
            data["left"].append(_entry(path, error.lineno or 0, f"It is not valid Python: {error.msg}"))
        except (OSError, ValueError, RecursionError) as error:
            data["left"].append(_entry(path, 0, error))
    pending = bool(data["changes"]) and not arguments.write
    return Report(data, _parts(data), has_findings=pending or bool(data["left"]))


def _entry(path: object, line: int, reason: object) -> dict[str, Any]:
    return {"file": str(path), "line": line, "reason": str(reason)}


def _diff(path: Path, old: str, new: str) -> str:
    # Not splitlines(), which also breaks at form feeds and the like.
    before, after = ([f"{line}\n" for line in text.removesuffix("\n").split("\n")] for text in (old, new))
    return "".join(difflib.unified_diff(before, after, str(path), str(path)))


def _parts(data: dict[str, Any]) -> list[Any]:
    parts: list[Any] = [
        Text(printable(line.rstrip("\r")), _COLOURS.get(line[:1], ""), no_wrap=True, overflow="ignore")
        for change in data["changes"]
        for line in change["diff"].split("\n")
    ]
    for key, title in (("left", "Left alone"), ("notes", "Notes")):
        if data[key]:
            rows = [(item["file"], item["line"] or "", item["reason"]) for item in data[key]]
            parts.append(table(title, ["File", "Line", "Why"], rows))
    count = len(data["changes"])
    files = f"{count} file{'s' * (count != 1)}"
    done = f"Changed {files}." if data["written"] else f"{files} would change. Pass --write to apply."
    return [*parts, done if count else "Nothing to change."]
