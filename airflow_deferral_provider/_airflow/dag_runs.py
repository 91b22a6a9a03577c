"""Reads from the metadata database what waits may be held up by: DAGs, their runs, their tasks and pools."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.pool import Pool
from airflow.models.serialized_dag import SerializedDagModel
from airflow.models.taskinstance import TaskInstance
from cachetools import LRUCache, cached
from sqlalchemy import and_, func, select, tuple_
from sqlalchemy.orm import Session

from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2

_TI: Any = TaskInstance
_RUN: Any = DagRun
_SAME_RUN = and_(_RUN.dag_id == _TI.dag_id, _RUN.run_id == _TI.run_id)
#: The most values in one query.
_BATCH = 500
#: So many of a DAG's latest runs say when its tasks usually end.
USUAL_RUNS = 10


class Dag(NamedTuple):
    display_name: str | None
    is_paused: bool


class Instance(NamedTuple):
    dag_id: str
    task_id: str
    run_id: str
    map_index: int
    state: str | None
    pool: str


class Run(NamedTuple):
    dag_id: str
    run_id: str
    state: str
    #: By task, one instance for each state but "success".
    instances: dict[str, list[Instance]]
    #: Of its DAG's definition, for ``structure``.
    version: Any = None


class Structure(NamedTuple):
    #: By task, those that it runs after.
    parents: dict[str, Collection[str]]
    #: The tasks for which one parent will do.
    need_only_one: Collection[str] = ()
    leaves: Collection[str] = ()
    groups: dict[str, Collection[str]] = {}  # noqa: RUF012


def dags(session: Session) -> dict[str, Dag]:
    """Those whose files are there."""
    table: Any = DagModel.__table__.c
    is_there = table.is_active if IS_AIRFLOW_2 else ~table.is_stale
    rows = session.execute(select(table.dag_id, table.dag_display_name, table.is_paused).where(is_there))
    return {dag_id: Dag(name, is_paused) for dag_id, name, is_paused in rows}


def full_pools(session: Session) -> set[str]:
    return {name for name, slots in Pool.slots_stats(session=session).items() if slots["open"] <= 0}


def runs_at(session: Session, dates: Collection[tuple[str, float]]) -> dict[tuple[str, float], Run]:
    """By DAG and logical date."""
    date = _RUN.execution_date if IS_AIRFLOW_2 else _RUN.logical_date
    version = _RUN.dag_hash if IS_AIRFLOW_2 else _TI.dag_version_id
    kind = [_RUN.dag_id, date, _RUN.run_id, _RUN.state, version, _TI.task_id, _TI.state, _TI.pool]
    is_open = and_(_SAME_RUN, _TI.state.is_distinct_from("success"))
    query = select(*kind, func.min(_TI.map_index)).select_from(_RUN).outerjoin(_TI, is_open).group_by(*kind)
    runs: dict[tuple[str, float], Run] = {}
    for batch in _batches([(dag_id, datetime.fromtimestamp(at, UTC)) for dag_id, at in dates]):
        for row in session.execute(query.where(tuple_(_RUN.dag_id, date).in_(batch))):
            dag_id, at, run_id, run_state, dag_version, task_id, state, pool, index = list(row)
            run = runs.setdefault((dag_id, at.timestamp()), Run(dag_id, run_id, run_state, {}, dag_version))
            if task_id is not None:
                instance = Instance(dag_id, task_id, run_id, index, state, pool)
                run.instances.setdefault(task_id, []).append(instance)
    return runs


def _batches(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (items[start : start + _BATCH] for start in range(0, len(items), _BATCH))


@cached(LRUCache(4096), key=lambda session, run: (run.dag_id, run.version))
def structure(session: Session, run: Run) -> Structure:
    model: Any = SerializedDagModel
    query = select(model).where(model.dag_id == run.dag_id).order_by(model.last_updated.desc())
    if run.version and not IS_AIRFLOW_2:
        query = query.where(model.dag_version_id == run.version)
    if (stored := session.scalar(query.limit(1))) is None:
        return Structure({})
    try:
        dag = stored.dag
    except Exception:  # its timetable may come from a plugin that is missing here
        return Structure({})
    groups = dag.task_group.get_task_group_dict()
    return Structure(
        {task.task_id: sorted(task.upstream_task_ids) for task in dag.tasks},
        {task.task_id for task in dag.tasks if task.trigger_rule.startswith("one_")},
        {task.task_id for task in dag.tasks if not task.downstream_task_ids},
        {name: {task.task_id for task in group.iter_tasks()} for name, group in groups.items() if name},
    )


def times_to_success(session: Session, dag_id: str, task_ids: Collection[str]) -> dict[str, list[float]]:
    """By task, the seconds from the start of each of the latest finished runs until it succeeded there."""
    latest = select(_RUN.run_id, _RUN.start_date).where(_RUN.state.in_(("success", "failed")))
    latest = latest.where(_RUN.dag_id == dag_id, _RUN.run_type != "backfill", _RUN.start_date.is_not(None))
    starts = dict(map(tuple, session.execute(latest.order_by(_RUN.id.desc()).limit(USUAL_RUNS))))
    ends = select(_TI.task_id, _TI.run_id, func.max(_TI.end_date)).group_by(_TI.task_id, _TI.run_id)
    ends = ends.where(_TI.dag_id == dag_id, _TI.run_id.in_(starts), _TI.state == "success")
    seconds: dict[str, list[float]] = {}
    for task_id, run_id, ended in session.execute(ends) if starts else ():
        # A run that was cleared has a new start, which is no measure for the tasks that did not run again.
        if task_id in task_ids and ended and ended >= starts[run_id]:
            seconds.setdefault(task_id, []).append((ended - starts[run_id]).total_seconds())
    return seconds


def starts_of(session: Session, runs: Collection[tuple[str, str]]) -> dict[tuple[str, str], float]:
    """By DAG and run id."""
    query = select(_RUN.dag_id, _RUN.run_id, _RUN.start_date).where(_RUN.start_date.is_not(None))
    return {
        (dag_id, run_id): start.timestamp()
        for batch in _batches(list(runs))
        for dag_id, run_id, start in session.execute(query.where(tuple_(_RUN.dag_id, _RUN.run_id).in_(batch)))
    }
