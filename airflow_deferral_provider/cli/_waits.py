"""``waits``: what is this deployment waiting for?"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from rich.text import Text

from airflow_deferral_provider._status import rows
from airflow_deferral_provider._status.index import Query
from airflow_deferral_provider._status.listing import Listing
from airflow_deferral_provider._status.rows import Row
from airflow_deferral_provider._status.view import View
from airflow_deferral_provider.cli import _database
from airflow_deferral_provider.cli._report import Misuse, Report, printable, table
from airflow_deferral_provider.sources import spell_time

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.progress import Progress

_COUNTS = {
    "waiting": "Waiting",
    "late": "Late",
    "outage": "In an outage",
    "poked_by_workers": "Poked by workers",
    "unwatched": "Without a triggerer",
    "circular": "In a circle",
}
_MODES = {"poke": "holds a slot", "reschedule": "reschedules", "input": "awaits input"}


def run(arguments: argparse.Namespace, progress: Progress) -> Report:
    if arguments.limit < 1:
        raise Misuse("--limit must be 1 or more")
    with _database.reading(arguments.dag):
        (listing := Listing()).refresh_if_old()
        view = View(listing, dict.fromkeys(listing.dag_ids, True))
        shown = view.rows(Query(arguments.dag, limit=-1 if arguments.json else arguments.limit))
    summary = view.summary(arguments.dag)
    data = {"now": rows.spelled(view.now), "summary": summary, "waits": [r.as_json(view.now) for r in shown]}
    parts: list[RenderableType] = []
    if shown and not arguments.json:
        columns = ["Task", "State", "Waits for", "Last answer", "Since", "Times out at"]
        parts.append(table("Waits", columns, (_cells(row, view.now) for row in shown)))
    if left_out := summary["waiting"] - len(shown):
        parts.append(f"{left_out:,} less urgent waits are left out; raise --limit to see them.")
    parts.append(_in_words(summary))
    return Report(data, parts, any(row.needs_attention for row in shown))


def _cells(row: Row, now: float) -> list[object]:
    wait, trouble = row.wait, row.trouble
    flags = [("late", "late" in row.flags), ("outage", wait.outage_since), ("trouble", trouble)]
    mode = "resuming" if wait.woken_by else _MODES.get(str(wait.mode), str(wait.mode))
    state = ", ".join([*(name for name, is_set in flags if is_set), mode])
    return [
        f"{wait.name}\n{wait.run_id}",
        Text(printable(state), "bold red" if row.needs_attention else ""),
        wait.awaited or wait.operator,
        _lines(
            row.progress,
            wait.answered_at and f"{wait.answer or 'not yet'} (since {_time(wait.answered_at)})",
            row.blocked_by and rows.in_a_sentence(rows.steps_as_json(row.blocked_by, now)),
            wait.outage_since and f"No answer since {_time(wait.outage_since)}: {wait.error}",
            trouble and f"{trouble.cause}. {trouble.cure}",
            wait.stays and f"It does not defer, because {wait.stays}. {wait.cure}",
        ),
        _lines(_time(wait.since), row.usually_ends_at and f"(usually ends at {_time(row.usually_ends_at)})"),
        _lines(_time(wait.deadline), wait.late_at and f"(late at {_time(wait.late_at)})"),
    ]


def _lines(*lines: object) -> str:
    return "\n".join(str(line) for line in lines if line)


def _time(moment: float | None) -> str:
    return spell_time(round(moment)) if moment else ""


def _in_words(summary: dict[str, int]) -> str:
    counts = " ".join(f"{title}: {summary[name]:,}." for name, title in _COUNTS.items())
    counts = counts if summary["waiting"] else "Nothing is waiting."
    return f"{counts} Triggerers alive: {summary['triggerers']}."
