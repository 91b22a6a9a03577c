"""``waits``: what is this deployment waiting for?"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from rich.text import Text

from airflow_deferral_provider._airflow.waiting_tasks import is_known_dag
from airflow_deferral_provider._checks.secrets import scrub
from airflow_deferral_provider._status import listing, views
from airflow_deferral_provider._status.listing import Wait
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
}
_MODES = {"poke": "holds a slot", "reschedule": "reschedules"}


def run(arguments: argparse.Namespace, progress: Progress) -> Report:
    if arguments.limit < 1:
        raise Misuse("--limit must be 1 or more")
    found = _read(arguments.dag)
    waits, summary = views.ordered(found.waits, "urgency"), views.summary(found)
    parts: list[RenderableType] = []
    if waits:
        columns = ["Task", "State", "Waits for", "Last answer", "Since", "Times out at"]
        parts.append(table("Waits", columns, map(_row, waits[: arguments.limit])))
    if len(waits) > arguments.limit:
        parts.append(
            f"{len(waits) - arguments.limit:,} less urgent waits are left out; raise --limit to see them."
        )
    parts.append(_in_words(summary))
    data = {
        "now": listing.spelled(found.now),
        "summary": summary,
        "waits": [wait.as_json() for wait in waits],
    }
    return Report(data, parts, any(wait.needs_attention for wait in waits))


def _read(dag_id: str | None) -> listing.Listing:
    try:
        found = listing.read(dag_id) if dag_id is None or is_known_dag(dag_id) else None
    except Exception as error:
        cause = scrub(f"{type(error).__name__}: {error}", None).splitlines()[0]
        raise Misuse(
            f"The metadata database cannot be read: {cause:.200}. Run this beside a scheduler."
        ) from None
    if found is None:
        raise Misuse(f"Airflow knows no DAG {dag_id!r}")
    return found


def _row(wait: Wait) -> list[object]:
    index = f"[{wait.map_index}]" if wait.map_index >= 0 else ""
    flags = [("late", wait.late), ("outage", wait.outage_since), ("trouble", wait.trouble)]
    state = ", ".join([*(name for name, is_set in flags if is_set), _MODES.get(wait.mode, wait.mode)])
    answer = wait.answered_at and f"{wait.answer or 'not yet'} (since {spell_time(round(wait.answered_at))})"
    outage = wait.outage_since and f"No answer since {spell_time(round(wait.outage_since))}: {wait.error}"
    trouble = wait.trouble and f"{wait.trouble}. {wait.cure}"
    stay = wait.stays and f"It does not defer, because {wait.stays}. {wait.cure}"
    late_at = f"\n(late at {spell_time(round(wait.late_at))})" if wait.late_at else ""
    return [
        f"{wait.dag_id}.{wait.task_id}{index}\n{wait.run_id}",
        Text(printable(state), "bold red" if wait.needs_attention else ""),
        wait.subject,
        "\n".join(str(line) for line in (answer, outage, trouble, stay) if line),
        spell_time(round(wait.since)) if wait.since else "",
        f"{spell_time(round(wait.deadline))}{late_at}" if wait.deadline else "",
    ]


def _in_words(summary: dict[str, int]) -> str:
    counts = " ".join(f"{title}: {summary[name]:,}." for name, title in _COUNTS.items())
    counts = counts if summary["waiting"] else "Nothing is waiting."
    return f"{counts} Triggerers alive: {summary['triggerers']}."
