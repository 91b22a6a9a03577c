"""Makes a wait of a task, from what Airflow and this package have stored about it."""

from __future__ import annotations

from datetime import datetime
from typing import Any, NamedTuple

from airflow_deferral_provider._airflow import xcoms
from airflow_deferral_provider._airflow.class_names import is_named_like_a_sensor
from airflow_deferral_provider._airflow.waiting_tasks import Triggerer, WaitingTask
from airflow_deferral_provider._contract import status
from airflow_deferral_provider._contract.status import Status
from airflow_deferral_provider._status.store import STATUS_KEY, UPDATE_KEY

#: The two that ``wait_of`` needs.
XCOM_KEYS = STATUS_KEY, UPDATE_KEY
_MODES = {"deferred": "deferred", "up_for_reschedule": "reschedule", "awaiting_input": "input"}


class Wait(NamedTuple):
    """``WaitingTask`` and ``Status`` document these. Nothing here changes merely because time passes."""

    dag_id: str
    task_id: str
    run_id: str
    map_index: int
    try_number: int
    state: str
    pool: str
    operator: str
    display_name: str | None
    map_label: str | None
    trigger: str | None
    deferred_at: float | None
    triggerer_id: int | None
    woken_by: str | None
    #: "deferred", "reschedule", "input", or "poke" for a task that holds a slot. None if it is not waiting.
    mode: str | None
    since: float | None
    deadline: float | None
    #: Whether its wait runs through this package. Only then is the rest known.
    is_ours: bool = False
    awaited: str | None = None
    #: Whether that tells it from the waits of other tasks, as the bare name of a class or function does not.
    is_specific: bool = False
    stays: str | None = None
    cure: str | None = None
    cause: str | None = None
    late_at: float | None = None
    answer: str | None = None
    answered_at: float | None = None
    outage_since: float | None = None
    error: str | None = None
    upstream: str | None = None

    @property
    def name(self) -> str:
        return name_of(self.dag_id, self.task_id, self.map_index)

    @property
    def subject(self) -> str:
        """Waits with the same one are grouped."""
        return str(self.awaited) if self.is_specific else f"{self.dag_id}.{self.task_id} of {self.run_id}"

    @property
    def can_be_woken(self) -> bool:
        return bool(self.is_ours) and self.state == "deferred"

    def without_details(self) -> Wait:
        """For a reader who may not read its XComs. A cause may quote an error."""
        hidden: Any = dict.fromkeys(("awaited", "answer", "answered_at", "error", "stays", "upstream"))
        cause = self.cause and "Workers are poking for it"
        return self._replace(is_specific=False, cause=cause, **hidden)


def name_of(dag_id: str, task_id: str, map_index: int) -> str:
    return f"{dag_id}.{task_id} [{map_index}]" if map_index >= 0 else f"{dag_id}.{task_id}"


def wait_of(task: WaitingTask, live: dict[int | None, Triggerer]) -> Wait:
    """``live`` has the triggerers that are alive, by id."""
    known = status.parse(xcoms.decoded(task.first_xcom))
    if known and known.try_number != task.try_number:
        known = None
    if known and known.mode != "deferred":  # it has resumed, and gone on in its own mode
        task = task._replace(woken_by=None)
    if task.woken_by and (known is None or known.ended_at):  # an official event may look like one of ours
        task = task._replace(woken_by="other")
    display_name = None if task.display_name == task.task_id else task.display_name
    airflows = (
        *task[:7],
        *(task.operator or "", display_name, task.map_label, task.trigger),
        *(_seconds(task.deferred_at), task.triggerer_id, task.woken_by),
    )
    if known is None or known.ended_at:
        mode = _mode_of(task, has_ended=known is not None)
        deadline = task.times_out_at if task.state in ("deferred", "awaiting_input") else None
        return Wait(*airflows, mode, _seconds(task.first_poke or task.start_date), _seconds(deadline))
    update = status.parse(xcoms.decoded(task.second_xcom))
    if update and update.id == known.id and _has_moved(update, live.get(task.triggerer_id)):
        update = None
    known = status.latest(known, update)
    awaited = known.awaited or ""
    is_specific = awaited not in ("", task.operator) and not awaited.endswith("()")
    described = (known.mode or "deferred", known.started_at, known.deadline, True, known.awaited, is_specific)
    if task.woken_by in ("found", "answer", "release"):  # which makes the rest out of date
        return Wait(*airflows, *described)
    return Wait(
        *(*airflows, *described, known.stays, known.cure, known.cause, known.late_at),
        *(known.answer, known.answered_at, known.outage_since, known.error, known.upstream),
    )


def _mode_of(task: WaitingTask, has_ended: bool) -> str | None:
    """Of a task that has no record of ours, or whose record says that our wait has ended."""
    if task.state in _MODES:
        return _MODES[task.state]
    if has_ended:
        return None
    if task.woken_by:  # once it runs again, it may be doing anything
        return None if task.state == "running" else "deferred"
    if task.first_poke:
        return "reschedule"
    # The database knows a sensor only by the name of its class.
    return "poke" if task.state == "running" and is_named_like_a_sensor(task.class_name or "") else None


def _has_moved(update: Status, triggerer: Triggerer | None) -> bool:
    """A trigger that has moved starts from what its worker knew, and writes only what differs from that."""
    if triggerer is None or update.host is None:
        return False
    return update.host != triggerer.host or (update.written_at or 0) < triggerer.started_at


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None
