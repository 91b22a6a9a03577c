"""Reads from the metadata database the tasks that may be waiting."""

from __future__ import annotations

from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

from airflow_deferral_provider._airflow import xcoms

_STATES = ("deferred", "up_for_reschedule", "running", "queued", "scheduled")


class WaitingTask(NamedTuple):
    dag_id: str
    task_id: str
    run_id: str
    map_index: int
    try_number: int
    state: str
    #: The name of its class, and the name that Airflow shows in its place, such as "@task.sensor".
    operator: str | None
    display_name: str | None
    start_date: datetime | None
    #: Of a deferred task's trigger. Its arguments are never read.
    trigger: str | None
    deferred_at: datetime | None
    triggerer_id: int | None


class Triggerer(NamedTuple):
    host: str
    started_at: float


Key = tuple[str, str, str, int]


def read(dag_id: str | None, keys: Collection[str]) -> list[tuple[WaitingTask, dict[str, Any]]]:
    """Each with those of its XComs that have one of the keys."""
    from airflow.models.taskinstance import TaskInstance
    from airflow.models.trigger import Trigger
    from airflow.utils.session import create_session
    from sqlalchemy import and_, select

    ti: Any = TaskInstance
    xcom, names = xcoms.model(), WaitingTask._fields[:4]
    ids = [getattr(ti, name) for name in names]
    wanted = [ti.state.in_(_STATES), *([ti.dag_id == dag_id] if dag_id is not None else [])]
    tasks = (
        select(*ids, ti.try_number, ti.state, ti.operator, ti.custom_operator_name, ti.start_date)
        .add_columns(Trigger.classpath, Trigger.created_date, Trigger.triggerer_id)
        .outerjoin(Trigger, Trigger.id == ti.trigger_id)
        .where(*wanted)
    )
    values = (
        select(*ids, xcom.key, xcom.value)
        .select_from(ti)
        .join(xcom, and_(*(getattr(xcom, name) == getattr(ti, name) for name in names)))
        .where(*wanted, xcom.key.in_(keys))
    )
    found: dict[Key, dict[str, Any]] = {}
    with create_session() as session:
        for row in session.execute(values).all():
            found.setdefault(row[:4], {})[row[4]] = xcoms.value_of(row)
        return [(WaitingTask(*row), found.get(row[:4], {})) for row in session.execute(tasks).all()]


def live_triggerers() -> dict[int | None, Triggerer]:
    """By id."""
    from airflow.jobs.job import Job
    from airflow.utils.session import create_session
    from sqlalchemy import select

    with create_session() as session:
        jobs: Any = session.scalars(select(Job).where(Job.job_type == "TriggererJob", Job.state == "running"))
        return {job.id: Triggerer(job.hostname, job.start_date.timestamp()) for job in jobs if job.is_alive()}


def is_known_dag(dag_id: str) -> bool:
    from airflow.models.dag import DagModel
    from airflow.utils.session import create_session

    with create_session() as session:
        return session.get(DagModel, dag_id) is not None
