"""The report, as JSON and as tables."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich.cells import chop_cells
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.text import Text

from airflow_deferral_provider.cli._audit.findings import RULES, Finding
from airflow_deferral_provider.cli._audit.load import Folder
from airflow_deferral_provider.cli._audit.tasks import Unjudged
from airflow_deferral_provider.cli._report import Report, counted, printable, table

#: Laying out a table of thousands of rows takes about as long as loading their DAGs.
_MAX_TABLE_ROWS = 200

Row = dict[str, Any]


def report(
    folder: Folder, findings: list[Finding], ignored: int, unjudged: list[Unjudged], *, show_all: bool
) -> Report:
    classed = [_row(finding, folder) | {"class": finding.task.kind} for finding in findings]
    classed.sort(key=lambda row: (row["file"], row["line"], row["dag"], row["task"], row["rule"]))
    rows = [{key: value for key, value in row.items() if key != "class"} for row in classed]
    errors = [_error(file, text, folder) for file, text in sorted(folder.errors.items())]
    data = {
        "files": len(folder.files),
        "dags": len(folder.dags),
        "tasks": sum(len(dag.task_dict) for dag in folder.dags.values()),
        "findings": rows,
        "ignored": ignored,
        "import_errors": errors,
        "unjudged": [each._asdict() for each in unjudged],
    }
    parts = list(_parts(data | {"findings": classed}, show_all))
    return Report(data, parts, bool(errors) or any(row["level"] != "note" for row in rows))


def _row(finding: Finding, folder: Folder) -> dict[str, Any]:
    task = finding.task
    return {
        "rule": finding.rule,
        "level": RULES[finding.rule],
        "file": folder.relative(task.places[0].source.path),
        "line": task.line,
        "dag": task.dag.dag_id,
        "task": task.node.task_id,
        "message": finding.message,
        "cure": finding.cure,
    }


def _error(file: str, text: str, folder: Folder) -> dict[str, Any]:
    """Airflow keeps a traceback. Its last line in this file, and the error itself, are enough."""
    lines = re.findall(rf'File "{re.escape(file)}", line (\d+)', text)
    last = re.split(r'^  File ".*\n(?:    .*\n)*', text, flags=re.MULTILINE)[-1]
    return {"file": folder.relative(file), "line": int(lines[-1]) if lines else None, "error": last.strip()}


def _parts(data: dict[str, Any], show_all: bool) -> Iterator[RenderableType]:
    def equal(rows: list[Row], *keys: str) -> list[list[Row]]:
        return [[row] for row in rows] if show_all else sorted(_groups(rows, *keys), key=len, reverse=True)

    findings = equal(data["findings"], "rule", "class", "message", "cure")
    errors, unjudged = equal(data["import_errors"], "error"), equal(data["unjudged"], "reason")
    yield _summary(data)
    if findings:
        yield _counts(data["findings"])
    for rule, level in RULES.items():
        by_cure = defaultdict(list)
        for group in findings:
            if (first := group[0])["rule"] == rule:
                by_cure[first["cure"]].append(
                    (_place(first), _tasks(group), first["class"], first["message"])
                )
        for cure, rows in by_cure.items():
            if len(findings) <= _MAX_TABLE_ROWS:
                yield table(f"{rule} ({level})", ["Place", "Task", "Class", "Finding"], rows)
            else:
                yield _Lines([f"{rule} ({level})", *("  ".join(row) for row in rows)])
            yield Text.assemble(("Cure: ", "bold"), printable(cure), "\n")
    if errors:
        failed = [(_place(group[0]) + _more(group), group[0]["error"]) for group in errors]
        yield table("Failed to import, so not audited", ["Place", "Error"], failed)
    if unjudged:
        yield table("Not fully judged", ["Task", "Because"], [(_tasks(g), g[0]["reason"]) for g in unjudged])
    if any(len(group) > 1 for group in (*findings, *errors, *unjudged)):
        yield "Equal findings are shown once. Pass --all to see each of them."


def _summary(data: dict[str, Any]) -> str:
    levels, errors = Counter(row["level"] for row in data["findings"]), data["import_errors"]
    seen = ", ".join(counted(data[f"{noun.lower()}s"], noun) for noun in ("file", "DAG", "task"))
    found = [counted(levels[level], level) for level in ("error", "warning", "note") if levels[level]]
    found += [counted(len(errors), "import error")] if errors else []
    ignored = f" ({data['ignored']:,} ignored)" if data["ignored"] else ""
    return f"{seen}: {', '.join(found) or 'no findings'}{ignored}.\n"


def _counts(findings: list[Row]) -> RenderableType:
    by_rule = {group[0]["rule"]: group for group in _groups(findings, "rule")}
    rows = (
        (rule, level, f"{len(by_rule[rule]):,}", f"{len({row['dag'] for row in by_rule[rule]}):,}")
        for rule, level in RULES.items()
        if rule in by_rule
    )
    return table("Findings by rule", ["Rule", "Level", "Findings", "DAGs"], rows)


def _groups(rows: Iterable[Row], *keys: str) -> Iterable[list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return groups.values()


def _place(row: Row) -> str:
    return f"{row['file']}:{row['line']}" if row["line"] else str(row["file"])


def _tasks(group: Sequence[Row]) -> str:
    return f"{group[0]['dag']}.{group[0]['task']}{_more(group)}"


def _more(group: Sequence[Row]) -> str:
    return f" and {len(group) - 1:,} more" if len(group) > 1 else ""


class _Lines:
    """Text that is only folded, which is many times faster than Rich's wrapping."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        for line in self.lines:
            fits = line.isascii() and line.isprintable() and len(line) <= options.max_width
            for piece in [line] if fits else chop_cells(printable(line), options.max_width):
                yield Segment(piece)
                yield Segment.line()
