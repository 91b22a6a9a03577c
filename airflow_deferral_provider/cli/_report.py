"""Runs a command, and turns what it returns into output and an exit status."""

from __future__ import annotations

import argparse
import importlib
import io
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from rich import box
from rich.console import Console, RenderableType
from rich.progress import Progress
from rich.table import Table
from rich.text import Text


class Misuse(Exception):
    """The user's mistake. Its message is shown, with no traceback."""


class Report(NamedTuple):
    #: For --json.
    data: dict[str, Any]
    #: For people. Plain strings are shown as they are, never as markup.
    parts: Sequence[RenderableType]
    has_findings: bool


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Cells are text, whatever brackets they hold, and are folded rather than cut."""
    result = Table(title=Text(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for column in columns:
        result.add_column(column, overflow="fold")
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else Text(printable(str(cell))) for cell in row))
    return result


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def printable(text: str) -> str:
    """Without the control characters that would drive the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def run(module: str, arguments: argparse.Namespace) -> int:
    errors = Console(file=sys.stderr, markup=False, highlight=False, emoji=False)
    progress = Progress(
        console=errors,
        transient=True,
        disable=not errors.is_terminal,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    try:
        with _stdout_kept_clean(), progress:
            report = importlib.import_module(f"{__package__}.{module}").run(arguments, progress)
    except Misuse as misuse:
        errors.print(f"error: {misuse}", soft_wrap=True)
        return 2
    except KeyboardInterrupt:
        return 130
    if arguments.json:
        print(json.dumps(report.data, indent=2))
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a DAG file may hold more than the locale can show
            sys.stdout.reconfigure(errors="backslashreplace")
        # A pipe has no width, and 80 columns would fold every table.
        width = None if sys.stdout.isatty() or "COLUMNS" in os.environ else 160
        console = Console(file=sys.stdout, width=width, markup=False, highlight=False, emoji=False)
        for part in report.parts:
            console.print(part, crop=False)
    return int(report.has_findings)


@contextmanager
def _stdout_kept_clean() -> Iterator[None]:
    """Airflow and DAG files print and log to standard output, and may replace ``sys.stdout``."""
    stdout, saved = sys.stdout, os.dup(1)
    stdout.flush()
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    try:
        yield
    finally:
        sys.stdout = stdout
        stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
