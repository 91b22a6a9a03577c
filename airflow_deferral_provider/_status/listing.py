"""Makes a wait of each task that is waiting."""

from __future__ import annotations

import time
from datetime import UTC, datetime
from typing import Any, NamedTuple

from airflow_deferral_provider._airflow import waiting_tasks
from airflow_deferral_provider._airflow.class_names import is_named_like_a_sensor
from airflow_deferral_provider._airflow.waiting_tasks import Triggerer, WaitingTask
from airflow_deferral_provider._contract import status, troubles
from airflow_deferral_provider._contract.records import Trouble
from airflow_deferral_provider._contract.status import Status
from airflow_deferral_provider._status.store import STATUS_KEY, UPDATE_KEY

_MODES = {"deferred": "deferred", "up_for_reschedule": "reschedule", "running": "poke"}
_TIMES = ("since", "late_at", "deadline", "answered_at", "outage_since")


class Wait(NamedTuple):
    """All from ``awaited`` on is None for a task that does not run through this package."""

    dag_id: str
    task_id: str
    run_id: str
    map_index: int
    operator: str
    #: The class of a deferred task's trigger.
    trigger: str | None
    #: "deferred", "reschedule", or "poke" for a task that holds a worker slot.
    mode: str
    since: float | None
    late: bool = False
    poked_by_workers: bool = False
    #: What is wrong with its deferral.
    trouble: str | None = None
    #: Why a task that was to defer waits in its own mode.
    stays: str | None = None
    cure: str | None = None
    awaited: str | None = None
    late_at: float | None = None
    deadline: float | None = None
    answer: str | None = None
    answered_at: float | None = None
    outage_since: float | None = None
    error: str | None = None

    @property
    def needs_attention(self) -> bool:
        return self.late or self.outage_since is not None or self.trouble is not None

    @property
    def subject(self) -> str:
        """Waits with the same one are grouped."""
        return self.awaited or self.operator

    def without_details(self) -> Wait:
        """For a reader who may not read its XComs. A cause may quote an error."""
        trouble = "Workers are poking for it" if self.poked_by_workers else self.trouble
        return self._replace(
            awaited=None, answer=None, answered_at=None, error=None, trouble=trouble, stays=None
        )

    def as_json(self) -> dict[str, Any]:
        fields = self._asdict()
        return fields | {name: spelled(fields[name]) for name in _TIMES}


class Listing(NamedTuple):
    now: float
    triggerers: int
    waits: list[Wait]


def read(dag_id: str | None = None) -> Listing:
    live, now = waiting_tasks.live_triggerers(), time.time()
    tasks = waiting_tasks.read(dag_id, (STATUS_KEY, UPDATE_KEY))
    waits = (wait_of(task, xcoms, live, now) for task, xcoms in tasks)
    return Listing(now, len(live), [wait for wait in waits if wait])


def wait_of(
    task: WaitingTask, xcoms: dict[str, Any], live: dict[int | None, Triggerer], now: float
) -> Wait | None:
    """``live`` has the triggerers that are alive, by id."""
    known = status.parse(xcoms.get(STATUS_KEY))
    if known and known.try_number != task.try_number:
        known = None
    if known and not known.ended_at:
        update = status.parse(xcoms.get(UPDATE_KEY))
        if update and update.id == known.id and _has_moved(update, live.get(task.triggerer_id)):
            update = None
        wait = _ours(task, status.latest(known, update), now)
    elif task.state in ("deferred", "up_for_reschedule") or (not known and _is_poking(task)):
        wait = _bare(task, _MODES[task.state], task.start_date.timestamp() if task.start_date else None)
    else:
        return None
    if task.state == "deferred" and not wait.trouble and (neglect := _neglect(task, live, now)):
        return wait._replace(trouble=neglect.cause, cure=neglect.cure)
    return wait


def _is_poking(task: WaitingTask) -> bool:
    """The database knows a sensor only by the name of its class."""
    return task.state == "running" and is_named_like_a_sensor(task.operator or "")


def _has_moved(update: Status, triggerer: Triggerer | None) -> bool:
    """A trigger that has moved starts from what its worker knew, and writes only what differs from that."""
    if triggerer is None or update.host is None:
        return False
    return update.host != triggerer.host or (update.written_at or 0) < triggerer.started_at


def _bare(task: WaitingTask, mode: str, since: float | None, **more: Any) -> Wait:
    operator = task.display_name or task.operator or ""
    return Wait(
        task.dag_id, task.task_id, task.run_id, task.map_index, operator, task.trigger, mode, since, **more
    )


def _ours(task: WaitingTask, known: Status, now: float) -> Wait:
    return _bare(
        task,
        known.mode or "deferred",
        known.started_at,
        late=known.late_at is not None and now >= known.late_at,
        poked_by_workers=known.cause is not None,
        trouble=known.cause,
        stays=known.stays,
        cure=known.cure,
        awaited=known.awaited,
        late_at=known.late_at,
        deadline=known.deadline,
        answer=known.answer,
        answered_at=known.answered_at,
        outage_since=known.outage_since,
        error=known.error,
    )


def _neglect(task: WaitingTask, live: dict[int | None, Triggerer], now: float) -> Trouble | None:
    if not live:
        return troubles.NO_TRIGGERER
    is_new = task.deferred_at is None or now < task.deferred_at.timestamp() + troubles.UNCLAIMED_AFTER
    return None if is_new or task.triggerer_id in live else troubles.UNCLAIMED


def spelled(moment: float | None) -> str | None:
    return None if moment is None else datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds")
