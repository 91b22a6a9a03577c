"""The record from which a list of waits is made. Anybody who may edit XComs can spoil a stored one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from airflow_deferral_provider._contract.plain import printable

VERSION = 1
_LAST_TIME = 250_000_000_000  # a datetime goes no further than the year 9999
_TEXTS = {"id", "awaited", "mode", "answer", "error", "cause", "cure", "stays", "host"}


class Status(NamedTuple):
    """
    What is known of a wait. It is stored, so a new field needs a default.

    A worker writes all that it knows. A trigger writes an *update*, which holds only the answer and the
    outage, and only once one of these differs from what the worker knew.
    """

    #: New each time that a worker writes. An update has the id of the record that it brings up to date.
    id: str | None = None
    try_number: float | None = None
    awaited: str | None = None
    mode: str | None = None
    started_at: float | None = None
    deadline: float | None = None
    late_at: float | None = None
    #: When the wait succeeded. Its task may go on for long after that.
    ended_at: float | None = None
    #: In an update, None stands for the worker's answer.
    answer: str | None = None
    answered_at: float | None = None
    #: The last error of an outage that is not over.
    error: str | None = None
    outage_since: float | None = None
    #: Why workers are poking for a deferred task.
    cause: str | None = None
    #: Why a task that was to defer waits in its own mode.
    stays: str | None = None
    #: For either of those two.
    cure: str | None = None
    #: Where and when an update was written. They show whether its trigger has moved since.
    host: str | None = None
    written_at: float | None = None


def dump(record: Status) -> dict[str, Any]:
    return {"version": VERSION, **_usable(record._asdict())}


def parse(stored: Any) -> Status | None:
    if not isinstance(stored, Mapping) or stored.get("version") != VERSION:
        return None
    id_in_0_2_0 = repr(stored.get("follows", stored.get("written_at")))
    return Status(**_usable({"id": id_in_0_2_0, **stored}))


def _usable(fields: dict[str, Any]) -> dict[str, Any]:
    usable: dict[str, Any] = {}
    for name in fields.keys() & Status._fields:
        value = fields[name]
        if name in _TEXTS:
            if isinstance(value, str):
                usable[name] = printable(value[:2000])
        elif isinstance(value, int | float) and 0 <= value < _LAST_TIME:
            usable[name] = value
    return usable


def latest(status: Status, update: Status | None) -> Status:
    if update is None:
        return status
    if update.id == status.id:
        return status._replace(
            answer=status.answer if update.answer is None else update.answer,
            answered_at=update.answered_at or status.answered_at,
            error=update.error or (status.error if update.outage_since else None),
            outage_since=update.outage_since,
        )
    # It is from an earlier deferral. But it may have been the first to see what a worker has seen since,
    # or be the last answer before an outage.
    is_newer = status.outage_since and (update.answered_at or 0) > (status.answered_at or 0)
    still_holds = update.answer is not None and (is_newer or update.answer == status.answer)
    if still_holds and update.try_number == status.try_number:
        return status._replace(answer=update.answer, answered_at=update.answered_at)
    return status
