"""``holds-slot``, ``could-defer`` and ``falls-back``: sensors that workers run, and not the triggerer."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from airflow_deferral_provider._adoption.classes import SensorClass, path_of
from airflow_deferral_provider._adoption.classifier import (
    has_a_stand_in,
    is_official,
    is_ours,
    why_its_code_stays,
)
from airflow_deferral_provider._adoption.declarations import what_the_author_declared
from airflow_deferral_provider._airflow.dag_files import impersonated_user
from airflow_deferral_provider._worker.deployment import impersonated
from airflow_deferral_provider.cli._audit import skipped_code
from airflow_deferral_provider.cli._audit.findings import Finding
from airflow_deferral_provider.cli._audit.tasks import Task

_REPLACED = ("S3KeySensor", "SqlSensor", "HttpSensor", "RedisKeySensor", "DateTimeSensor")
#: These can defer, but then give wrong results or ignore ``timeout``.
_WORSE_DEFERRED = ("ExternalTaskSensor", "TimeSensor", "TimeDeltaSensor")


def check(task: Task) -> Iterator[Finding]:
    operator = task.operator
    if task.mode == "deferred":
        if task.needs_a_helper and (user := impersonated_user(operator)):
            _, cause, cure = impersonated(user)
            yield Finding("falls-back", task, f"{cause}, so a worker starts for every poke.", cure)
    elif is_ours(operator, "HttpJobOperator"):
        if not task.obstacle:
            message = f"{task.kind} holds a worker slot while its job runs."
            yield Finding("could-defer", task, message, _pass_the_argument(task))
    elif task.mode == "poke":
        message = f"{task.kind} holds a worker slot while it waits.{_in_vain(task)}"
        yield Finding("holds-slot", task, message, _cure(task))
    else:
        yield Finding("could-defer", task, f"{task.kind} {_starts(operator)}.{_in_vain(task)}", _cure(task))


def _starts(sensor: Any) -> str:
    if sensor.exponential_backoff:
        return "starts a task for every poke, at growing intervals"
    interval = max(sensor.poke_interval, 1)
    most = math.ceil(sensor.timeout / interval) + 1
    return f"starts a task every {interval:g} s: up to {most:,} starts per wait"


def _in_vain(task: Task) -> str:
    asked = getattr(task.operator, "deferrable", task.dag.default_args.get("deferrable"))
    reason = task.obstacle
    if task.stay:
        return f" It stays in {task.mode} mode, because {task.stay.reason}."
    return f" It ignores deferrable=True: {reason}." if asked and reason else ""


def _pass_the_argument(task: Task) -> str:
    if task.loses_code_in:
        skips = f"Deferring would skip what {task.loses_code_in}.execute() does after super().execute()."
        return f"{skips} {skipped_code.CURE}, and only then defer it."
    return "Pass deferrable=True."


def _cure(task: Task) -> str:
    operator = task.operator
    if task.stay:
        return task.stay.cure
    if has_a_stand_in(operator) and not why_its_code_stays(operator, is_vouched_for=True):
        return _way_in(task)
    if not task.obstacle and not is_official(operator, *_WORSE_DEFERRED):
        return _pass_the_argument(task)
    for name in _REPLACED + _WORSE_DEFERRED:
        if is_official(operator, name):
            return f"Use {name} from airflow_deferral_provider.sensors, with deferrable=True."
    if is_official(operator, "SubDagOperator"):  # a sensor, on Airflow 2
        return "Replace the sub-DAG with a TaskGroup."
    if is_ours(operator) and not SensorClass.of(operator.__class__).why_it_must_not_defer:
        return "Override execute_complete too, and pass deferrable=True."
    return _way_in(task)


def _way_in(task: Task) -> str:
    cls = task.operator.__class__
    if stay := why_its_code_stays(task.operator, is_vouched_for=True):
        return f"It cannot defer, because {stay.reason}. {stay.cure}"
    by_hand = "@task.deferrable_sensor" if task.kind == "@task.sensor" else f"deferrable({cls.__name__})"
    if stay := what_the_author_declared(task.operator):
        return f"Use {by_hand}. Adoption would leave it as it is, because {stay.reason}."
    way_in = f"Add {path_of(cls)} to [deferral] adopt_sensors, or use {by_hand}."
    if stay := why_its_code_stays(task.operator, is_vouched_for=False):
        return f"First check that this is harmless: {stay.reason}. {way_in}"
    if SensorClass.of(cls).must_be_named:
        return f"First check that the triggerer sees the same files. {way_in}"
    return way_in
