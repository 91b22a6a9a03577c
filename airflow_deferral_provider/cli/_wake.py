"""``check`` and ``release``: have workers poke for deferred waits now, or end them."""

from __future__ import annotations

import argparse
import time
from collections import Counter
from typing import TYPE_CHECKING

from airflow.utils.platform import getuser

from airflow_deferral_provider._airflow.waiting_tasks import Selection
from airflow_deferral_provider._contract import events
from airflow_deferral_provider._status import actions
from airflow_deferral_provider._status.wait import Wait
from airflow_deferral_provider.cli import _database
from airflow_deferral_provider.cli._report import Misuse, Report, counted, table

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.progress import Progress

#: So many tasks are woken at once. The next follow when workers have taken those, or after ``_PATIENCE``
#: seconds, since a task in a full pool or a paused DAG may never start.
BATCH = 16
_PATIENCE = 10.0
_MOST_SHOWN = 100


def run(arguments: argparse.Namespace, progress: Progress) -> Report:
    selection = Selection(arguments.dag, arguments.task, arguments.run, arguments.map_index)
    is_a_release, is_for_all = "reason" in arguments, getattr(arguments, "all", False)
    if is_for_all and selection != Selection():
        raise Misuse("--all takes every wait, so it does not go with --dag, --task, --run or --map-index")
    if not is_for_all and arguments.dag is None:
        raise Misuse("Name the waits with --dag, or pass --all")
    asked = _release_of(arguments) if is_a_release else events.CheckNow(getuser())
    with _database.reading(arguments.dag):
        outcomes = _wake_in_batches(actions.find(selection), asked, progress)
    woken = [wait for wait, reason in outcomes if reason is None]
    parts: list[RenderableType] = []
    if 0 < len(woken) <= _MOST_SHOWN:
        rows = ([wait.name, wait.run_id, wait.awaited] for wait in woken)
        parts.append(table("Released" if is_a_release else "Woken", ["Task", "Run", "Waits for"], rows))
    done = f"{'Released' if is_a_release else 'Asked workers to check'} {counted(len(woken), 'wait')}."
    parts.append(done if outcomes else "No such task is waiting.")
    left = Counter(reason for _, reason in outcomes if reason)
    parts += [f"Left {counted(count, 'wait')} alone: {reason}." for reason, count in left.items()]
    return Report(actions.outcomes_as_json(outcomes), parts, not (woken or is_for_all))


def _release_of(arguments: argparse.Namespace) -> events.Release:
    try:
        return actions.release_of(getuser(), arguments.reason, arguments.value)
    except ValueError as error:
        raise Misuse(str(error)) from None


def _wake_in_batches(
    waits: list[Wait], asked: events.ByHand, progress: Progress
) -> list[tuple[Wait, str | None]]:
    outcomes, batch = [], list[Wait]()
    for wait in progress.track(waits, description="Waking tasks"):
        if len(batch) == BATCH and wait.can_be_woken:
            _wait_until_taken(batch)
            batch = []
        outcomes.append((wait, reason := actions.wake(wait, asked)))
        batch += [] if reason else [wait]
    return outcomes


def _wait_until_taken(batch: list[Wait]) -> None:
    give_up_at = time.monotonic() + _PATIENCE
    for wait in batch:
        while time.monotonic() < give_up_at and _is_in_line(wait):
            time.sleep(0.5)


def _is_in_line(wait: Wait) -> bool:
    return any(each.state in ("scheduled", "queued") for each in actions.find(Selection(*wait[:5])))
