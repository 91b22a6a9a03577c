"""The record from which a list of waits is made. Anybody who may edit XComs can spoil a stored one."""

from __future__ import annotations

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from airflow_deferral_provider._contract.plain import printable
from airflow_deferral_provider._contract.records import Upstream

VERSION = 1
_LAST_TIME = 250_000_000_000  # a datetime goes no further than the year 9999
_FIRST_TIME = 60_000_000_000  # and no further back than the year 1
#: With the most characters of each.
_TEXTS = dict.fromkeys(("id", "awaited", "mode", "answer", "error", "cause", "cure", "stays", "host"), 2000)
_TEXTS["upstream"] = 100_000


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
    #: An ``Upstream``, as JSON.
    upstream: str | None = None


_FIELDS = frozenset(Status._fields)


def dump(record: Status) -> dict[str, Any]:
    return {"version": VERSION, **_usable(record._asdict())}


def parse(stored: Any) -> Status | None:
    if not isinstance(stored, Mapping) or stored.get("version") != VERSION:
        return None
    if "id" not in stored:  # 0.2.0 went by the time
        stored = {"id": repr(stored.get("follows", stored.get("written_at"))), **stored}
    return Status(**_usable(stored))


def upstream_of(condition: Mapping[str, Any]) -> Upstream:
    """From an ``ExternalTaskCondition``."""
    dates = [datetime.fromisoformat(date).timestamp() for date in condition["dates"]]
    return Upstream(
        condition["dag_id"], dates, condition["task_ids"], condition["group_id"], condition["allowed"]
    )


def parse_upstream(text: str) -> Upstream | None:
    try:
        dag_id, dates, task_ids, group_id, allowed = json.loads(text)
        upstream = Upstream(printable(dag_id), [*dates], [*map(printable, task_ids)], group_id, [*allowed])
        is_sound = isinstance(group_id, str | None) and all(abs(date) < _FIRST_TIME for date in dates)
    except (ValueError, TypeError, RecursionError):
        return None
    return upstream if is_sound else None


def _usable(fields: Mapping[str, Any]) -> dict[str, Any]:
    usable: dict[str, Any] = {}
    for name in _FIELDS.intersection(fields):
        value = fields[name]
        if name in _TEXTS:
            if isinstance(value, str):
                usable[name] = printable(value[: _TEXTS[name]])
        elif isinstance(value, (int, float)) and 0 <= value < _LAST_TIME:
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
