"""Reads from the metadata database the tasks that may be waiting."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, NamedTuple

from airflow.jobs.job import Job
from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.taskreschedule import TaskReschedule
from airflow.models.trigger import Trigger
from airflow.utils.session import create_session
from sqlalchemy import Text, and_, case, cast, func, or_, select, tuple_
from sqlalchemy.orm import Session, aliased

from airflow_deferral_provider._airflow import xcoms
from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2

Key = tuple[str, str, str, int]
RunKey = tuple[str, str]

_STATES = ("deferred", "up_for_reschedule", "awaiting_input", "running", "queued", "scheduled")
_ID_NAMES = ("dag_id", "task_id", "run_id", "map_index")
_TI: Any = TaskInstance
_IDS = [getattr(_TI, name) for name in _ID_NAMES]
#: An event may be megabytes long, and each version encodes it in its own way. So the database only says
#: which of these texts occurs in it.
_EVENTS = {
    "found": ('"status": "found"', '"status": "sealed"'),
    "answer": ('"status": "poked"', '"status": "failed"', '"saw": "'),
    "release": ('"status": "release"',),
}


class WaitingTask(NamedTuple):
    dag_id: str
    task_id: str
    run_id: str
    map_index: int
    try_number: int
    state: str
    pool: str = "default_pool"
    #: The name of its class, or the one that Airflow shows in its place, such as "@task.sensor".
    operator: str | None = None
    class_name: str | None = None
    display_name: str | None = None
    map_label: str | None = None
    start_date: datetime | None = None
    times_out_at: datetime | None = None
    #: Of a deferred task's trigger. Its arguments are never read.
    trigger: str | None = None
    deferred_at: datetime | None = None
    triggerer_id: int | None = None
    #: If it was deferred and is resuming: a key of ``_EVENTS``, or "other".
    woken_by: str | None = None
    #: As stored. ``xcoms.decoded`` reads them.
    first_xcom: Any = None
    second_xcom: Any = None
    #: When this try first ran, if it has been rescheduled.
    first_poke: datetime | None = None


class Selection(NamedTuple):
    """None stands for any."""

    dag_id: str | None = None
    task_id: str | None = None
    run_id: str | None = None
    map_index: int | None = None
    try_number: int | None = None


class Triggerer(NamedTuple):
    host: str
    started_at: float


@contextmanager
def one_moment() -> Iterator[Session]:
    """A session in which every query sees the database as the first one did."""
    with create_session() as session:
        if session.get_bind().dialect.name != "sqlite":
            session.connection(execution_options={"isolation_level": "REPEATABLE READ"})
        yield session


def read(
    session: Session,
    keys: tuple[str, str],
    selection: Selection | None = None,
    runs: Collection[RunKey] | None = None,
    changed_since: float | None = None,
) -> Iterator[WaitingTask]:
    """Each with its XComs of the two keys. Run no other query until the last has been taken."""
    wanted = [_TI.state.in_(_STATES), *conditions_of(selection or Selection())]
    if runs is not None:
        wanted.append(tuple_(_TI.dag_id, _TI.run_id).in_(runs))
    is_changed = []
    if changed_since is not None:
        is_changed = [_TI.updated_at >= (since := datetime.fromtimestamp(changed_since, UTC))]
    first_pokes = _first_pokes(session, *wanted)
    query = select(*_columns()).select_from(_TI).outerjoin(Trigger, Trigger.id == _TI.trigger_id)
    for key in keys:
        xcom = aliased(xcoms.model())
        same_task = (getattr(xcom, name) == getattr(_TI, name) for name in _ID_NAMES)
        query = query.outerjoin(xcom, and_(xcom.key == key, *same_task)).add_columns(xcom.value)
        if is_changed:
            is_changed.append(xcom.timestamp >= since)
    query = query.where(*wanted, *([or_(*is_changed)] if is_changed else []))
    for rows in session.execute(query.execution_options(stream_results=True)).partitions(1000):
        for row in rows:
            yield WaitingTask._make((*row, first_pokes.get(row[:4]) if first_pokes else None))


def conditions_of(selection: Selection) -> list[Any]:
    return [getattr(_TI, name) == value for name, value in selection._asdict().items() if value is not None]


def _columns() -> list[Any]:
    event = cast(_TI.next_kwargs, Text)
    woken_by = case(
        (or_(_TI.next_method.is_(None), _TI.state.in_(("deferred", "awaiting_input"))), None),
        *((or_(*map(event.contains, texts)), name) for name, texts in _EVENTS.items()),
        else_="other",
    )
    by_name = _TI.__table__.c  # the attributes of these names are no columns
    return [
        *(*_IDS, _TI.try_number, _TI.state, _TI.pool),
        *(func.coalesce(_TI.custom_operator_name, _TI.operator), _TI.operator),
        *(by_name.task_display_name, by_name.rendered_map_index, _TI.start_date, _TI.trigger_timeout),
        *(Trigger.classpath, Trigger.created_date, Trigger.triggerer_id, woken_by),
    ]


def _first_pokes(session: Session, *wanted: Any) -> dict[tuple[Any, ...], datetime]:
    poke: Any = TaskReschedule
    if IS_AIRFLOW_2:
        same_try = and_(*(getattr(poke, name) == getattr(_TI, name) for name in (*_ID_NAMES, "try_number")))
    else:
        same_try = poke.ti_id == _TI.id
    query = select(*_IDS, func.min(poke.start_date)).select_from(_TI).join(poke, same_try)
    query = query.where(*wanted, _TI.state != "deferred").group_by(*_IDS)
    return {row[:4]: row[4] for row in session.execute(query)}


def left_since(session: Session, moment: float) -> list[Key]:
    """The tasks of running DAG runs that have changed since then, and are not waiting."""
    run: Any = DagRun
    query = select(*_IDS).join(run, and_(run.dag_id == _TI.dag_id, run.run_id == _TI.run_id))
    query = query.where(run.state == "running", _TI.updated_at >= datetime.fromtimestamp(moment, UTC))
    return [tuple(row) for row in session.execute(query.where(_TI.state.not_in(_STATES)))]


def census(session: Session) -> dict[RunKey, tuple[int, int]]:
    """For each run, how many tasks ``read`` would give, and the sum of their triggerers' ids."""
    query = select(_TI.dag_id, _TI.run_id, func.count(), func.sum(Trigger.triggerer_id))
    query = query.select_from(_TI).outerjoin(Trigger, Trigger.id == _TI.trigger_id)
    rows = session.execute(query.where(_TI.state.in_(_STATES)).group_by(_TI.dag_id, _TI.run_id))
    return {(dag_id, run_id): (count, int(ids or 0)) for dag_id, run_id, count, ids in rows}


def live_triggerers(session: Session) -> dict[int | None, Triggerer]:
    """By id."""
    jobs: Any = session.scalars(select(Job).where(Job.job_type == "TriggererJob", Job.state == "running"))
    return {job.id: Triggerer(job.hostname, job.start_date.timestamp()) for job in jobs if job.is_alive()}


def is_known_dag(dag_id: str) -> bool:
    with create_session() as session:
        return session.get(DagModel, dag_id) is not None
