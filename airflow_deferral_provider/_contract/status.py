"""
The two records from which a list of waits is made: one that workers write, and one that triggers do.

They are stored, so a new field needs a default. Anybody who may edit XComs can spoil one.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from airflow_deferral_provider._contract.plain import printable

VERSION = 1
STATUS_KEY = "deferral_status"
UPDATE_KEY = "deferral_update"

_LAST_TIME = 250_000_000_000  # a datetime goes no further than the year 9999
_ROUNDING = 0.001
_TEXTS = {"awaited", "mode", "answer", "error", "cause", "cure"}


class Status(NamedTuple):
    """What a worker last knew. Times are seconds since the epoch."""

    written_at: float | None = None
    try_number: float | None = None
    awaited: str | None = None
    mode: str | None = None
    started_at: float | None = None
    deadline: float | None = None
    late_at: float | None = None
    #: When the wait succeeded. Its task may go on for long after that.
    ended_at: float | None = None
    answer: str | None = None
    answered_at: float | None = None
    #: The last error of an outage that is not over.
    error: str | None = None
    outage_since: float | None = None
    #: Why workers are poking for a deferred task.
    cause: str | None = None
    cure: str | None = None


class Update(NamedTuple):
    """What a trigger has learnt since. It is written only if that differs from what the worker knew."""

    #: The ``written_at`` of the status that it follows. The two machines' clocks need not agree.
    follows: float | None = None
    #: None while it is the worker's.
    answer: str | None = None
    answered_at: float | None = None
    error: str | None = None
    outage_since: float | None = None


Record = TypeVar("Record", Status, Update)


def dump(record: Status | Update) -> dict[str, Any]:
    return {"version": VERSION, **_usable(record._asdict())}


def parse(kind: type[Record], stored: Any) -> Record | None:
    if not isinstance(stored, Mapping) or stored.get("version") != VERSION:
        return None
    return kind(**_usable({name: stored[name] for name in kind._fields if name in stored}))


def _usable(fields: dict[str, Any]) -> dict[str, Any]:
    usable: dict[str, Any] = {}
    for name, value in fields.items():
        if name in _TEXTS:
            if isinstance(value, str):
                usable[name] = printable(value[:2000])
        elif isinstance(value, int | float) and 0 <= value < _LAST_TIME:
            usable[name] = value
    return usable


def latest(status: Status, update: Update | None) -> Status:
    if update is None or (update.follows or 0) < (status.started_at or 0) - _ROUNDING:  # an earlier try's
        return status
    if update.follows != status.written_at:
        # It is from an earlier deferral. But it may have been the first to see what a worker has seen since,
        # or be the last answer before an outage.
        is_newer = status.outage_since and (update.answered_at or 0) > (status.answered_at or 0)
        if update.answer is not None and (is_newer or update.answer == status.answer):
            return status._replace(answer=update.answer, answered_at=update.answered_at)
        return status
    return status._replace(
        answer=status.answer if update.answer is None else update.answer,
        answered_at=update.answered_at or status.answered_at,
        error=update.error or (status.error if update.outage_since else None),
        outage_since=update.outage_since,
    )
