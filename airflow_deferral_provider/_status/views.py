"""Counts, searches, sorts and groups waits."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from airflow_deferral_provider._status.listing import Listing, Wait

FILTERS: dict[str, Callable[[Wait], bool]] = {
    "waiting": lambda wait: True,
    "late": lambda wait: wait.late,
    "outage": lambda wait: wait.outage_since is not None,
    "poked_by_workers": lambda wait: wait.poked_by_workers,
    "unwatched": lambda wait: wait.trouble is not None and not wait.poked_by_workers,
    "holding_slots": lambda wait: wait.mode == "poke",
}

ORDERS: dict[str, Callable[[Wait], Any]] = {
    "urgency": lambda wait: (
        not wait.needs_attention,
        not wait.late,
        wait.outage_since is None,
        wait.deadline or math.inf,
        wait.since or math.inf,
    ),
    "deadline": lambda wait: wait.deadline or math.inf,
    "oldest": lambda wait: wait.since or math.inf,
    "newest": lambda wait: -(wait.since or 0),
    "dag": lambda wait: 0,
}


def counts(waits: list[Wait]) -> dict[str, int]:
    return {name: sum(map(holds, waits)) for name, holds in FILTERS.items()}


def summary(listing: Listing) -> dict[str, int]:
    return counts(listing.waits) | {"triggerers": listing.triggerers}


def ordered(waits: Iterable[Wait], order: str) -> list[Wait]:
    """Ties go by DAG, task and run, so that a page keeps its rows from one request to the next."""
    return sorted(waits, key=lambda wait: (ORDERS[order](wait), wait[:4]))


def matching(waits: Iterable[Wait], search: str) -> Iterable[Wait]:
    """Those in whose texts each word of the search occurs."""
    if not (words := search.casefold().split()):
        return waits
    texts = ((wait, _text_of(wait)) for wait in waits)
    return (wait for wait, text in texts if all(word in text for word in words))


def _text_of(wait: Wait) -> str:
    names = wait.dag_id, wait.task_id, wait.run_id, wait.operator, wait.trigger
    words = wait.awaited, wait.answer, wait.error, wait.trouble, wait.stays
    return "\n".join(filter(None, (*names, *words))).casefold()


def grouped(waits: Iterable[Wait]) -> list[list[Wait]]:
    """In the order of each group's first wait."""
    groups: dict[str, list[Wait]] = {}
    for wait in waits:
        groups.setdefault(wait.subject, []).append(wait)
    return list(groups.values())
