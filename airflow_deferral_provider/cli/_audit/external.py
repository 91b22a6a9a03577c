"""``never-matches``: an ``ExternalTaskSensor`` that waits for a run or task that will not come."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow_deferral_provider._adoption.classifier import is_official, is_ours
from airflow_deferral_provider._airflow.official import awaited_dates
from airflow_deferral_provider._backends.external_task.verdict import spell_delta
from airflow_deferral_provider.cli._audit.findings import Finding
from airflow_deferral_provider.cli._audit.load import Folder
from airflow_deferral_provider.cli._audit.schedules import Schedule, schedule_of
from airflow_deferral_provider.cli._audit.tasks import Task, Unjudged
from airflow_deferral_provider.sources import LastingFault, spell_time

_ASSET = "Or schedule this DAG on an asset (a dataset on Airflow 2) that the upstream updates."
#: Spread over a year, the days of the week and the hours of the day.
_SAMPLES = [n * timedelta(days=46, hours=2, minutes=37) for n in range(8)]


def check(sensors: list[Task], folder: Folder, unjudged: list[Unjudged]) -> Iterator[Finding]:
    # A run that another DAG starts can have any logical date.
    started = [getattr(task, "trigger_dag_id", None) for dag in folder.dags.values() for task in dag.tasks]
    triggered = set(filter(_is_literal, started))
    for task in sensors:
        if not any(is_one(task.operator, "ExternalTaskSensor") for is_one in (is_official, is_ours)):
            continue
        dag_id = task.operator.external_dag_id
        if not _is_literal(dag_id):
            continue
        if (upstream := folder.dags.get(dag_id)) is None:
            # Deployments have more than one folder, bundle or repository.
            reason = f"its upstream DAG {dag_id} is not among those that were loaded"
            unjudged.append(Unjudged(task.dag.dag_id, task.node.task_id, reason))
            continue
        problem = _missing_task(task.operator, upstream)
        if not problem and dag_id not in triggered:
            problem = _missed_runs(task, upstream)
        if problem:
            yield Finding("never-matches", task, problem[0], f"{problem[1]} {_ASSET}")


def _is_literal(value: object) -> bool:
    return isinstance(value, str) and "{" not in value


def _correct(argument: str, name: str, known: dict[str, Any]) -> str:
    close = difflib.get_close_matches(name, list(known), n=1, cutoff=0.8)
    return f"Correct {argument}" + (f", perhaps to {close[0]}." if close else ".")


def _missing_task(sensor: Any, upstream: Any) -> tuple[str, str] | None:
    names = sensor.external_task_ids
    for name in names if isinstance(names, list | tuple | set) else ():
        if _is_literal(name) and name not in upstream.task_dict:
            return f"{upstream.dag_id} has no task {name}.", _correct("the task id", name, upstream.task_dict)
    group = sensor.external_task_group_id
    if _is_literal(group) and group not in (groups := upstream.task_group.get_task_group_dict()):
        groups.pop(None, None)
        return f"{upstream.dag_id} has no task group {group}.", _correct("the group id", group, groups)
    return None


def _missed_runs(task: Task, upstream: Any) -> tuple[str, str] | None:
    sensor = task.operator
    delta = sensor.execution_delta or timedelta()
    methods = (getattr(type(sensor), name) for name in ("poke", "_get_dttm_filter"))
    picks_own_dates = sensor.execution_date_fn or any(
        not m.__module__.startswith(("airflow.", "airflow_deferral_provider.")) for m in methods
    )
    if picks_own_dates or not isinstance(delta, timedelta):
        return None
    ours, theirs = schedule_of(task.dag), schedule_of(upstream)
    if theirs and getattr(sensor, "external_schedule", None) is not None:
        return _wrong_schedule(sensor, upstream.dag_id, ours or theirs, theirs)
    if not ours or not theirs or (ours == theirs and not delta):
        return None
    runs = _sample(ours)
    missed = [run for run in runs if theirs.latest(run - delta) != run - delta]
    if not missed:
        return None
    never = missed == runs and all(ours.latest(run + delta) != run + delta for run in _sample(theirs))
    # Missing some runs is by design if the sensor is skipped in those.
    if not never and (sensor.soft_fail or _may_be_skipped(task.node)):
        return None
    run, awaited = missed[0], missed[0] - delta
    message = (
        f"{'No run of this DAG finds' if never else 'Some runs of this DAG do not find'} the upstream's run. "
        f"For example, {upstream.dag_id} has no run at {spell_time(awaited)}, which the run at "
        f"{spell_time(run)} waits for. Its last one before that is at {spell_time(theirs.latest(awaited))}."
    )
    deltas = {each - theirs.latest(each) for each in runs}
    if len(deltas) > 1:
        return message, (
            "No one execution_delta fits every run: pass an execution_date_fn, or give the upstream's "
            "schedule as external_schedule to the sensor of airflow_deferral_provider."
        )
    return message, f"Pass execution_delta={spell_delta(deltas.pop())}, which points to its latest run."


def _wrong_schedule(sensor: Any, dag_id: str, ours: Schedule, theirs: Schedule) -> tuple[str, str] | None:
    cure = f"Give external_schedule the schedule and time zone of {dag_id}."
    try:
        awaited = [date for run in _sample(ours) for date in awaited_dates(sensor, {"logical_date": run})]
    except LastingFault as fault:
        return f"{str(fault).rstrip('.')}.", cure
    if missing := next((date for date in awaited if theirs.latest(date) != date), None):
        return f"Its external_schedule has a run at {spell_time(missing)}, and {dag_id} has none.", cure
    return None


def _may_be_skipped(node: Any) -> bool:
    return any(each.task_type != "EmptyOperator" for each in node.get_flat_relatives(upstream=True))


def _sample(schedule: Schedule) -> list[datetime]:
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    return [schedule.latest(today + offset) for offset in _SAMPLES]
