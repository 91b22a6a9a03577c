"""Tries a call's literal arguments on our own sensor, so that nothing is moved only to fail."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from datetime import UTC, datetime, time
from typing import Any

from airflow_deferral_provider import sensors
from airflow_deferral_provider.cli._migrate.official import arguments_of

#: What the file does not show may still come from a variable, a template or ``default_args``. These are the
#: arguments that a sensor needs, or that decide what the others may be, with a value for each such case.
_STAND_INS: dict[str, dict[str, list[Any]]] = {
    "S3KeySensor": {"bucket_key": ["s3://bucket/key", "key"], "bucket_name": [None, "bucket"]},
    "SqlSensor": {"conn_id": ["db"], "sql": ["SELECT 1"]},
    "HttpSensor": {"endpoint": ["ready"]},
    "RedisKeySensor": {"key": ["ready"], "redis_conn_id": ["redis"]},
    "ExternalTaskSensor": {"external_dag_id": ["dag"], "external_task_id": [None, "task"]},
    "DateTimeSensor": {"target_time": ["2024-01-31"]},
    "TimeSensor": {"target_time": [time()]},
    "TimeDeltaSensor": {"delta": [1]},
}


def refusal(name: str, fixed: dict[str, Any], mapped: dict[str, Any]) -> str | None:
    """Why our sensor of this name would refuse these values. Each of ``mapped`` holds one for each task."""
    lists = {argument: values for argument, values in mapped.items() if isinstance(values, list | tuple)}
    calls = [fixed, *(fixed | {argument: value} for argument, values in lists.items() for value in values)]
    return next(filter(None, (_refusal(name, given) for given in calls)), None)


def _refusal(name: str, given: dict[str, Any]) -> str | None:
    """Only if it is refused whatever the other arguments are."""
    first = None
    for arguments in _completions(name, given):
        try:
            _build(name, arguments)
        except Exception as error:
            first = first or str(error).rstrip(".")
        else:
            return None
    return first


def _completions(name: str, given: dict[str, Any]) -> Iterator[dict[str, Any]]:
    # Airflow's own arguments are no different for the official sensor.
    own = arguments_of(name, own_only=True)
    known = {key: value for key, value in given.items() if key in own and not _is_template(value)}
    unknown = {key: values for key, values in _STAND_INS[name].items() if key not in known}
    for values in itertools.product(*unknown.values()):
        yield dict(zip(unknown, values, strict=True)) | known


def _is_template(value: object) -> bool:
    return any(mark in repr(value) for mark in ("{{", "{%"))


def _build(name: str, arguments: dict[str, Any]) -> None:
    sensor, now = getattr(sensors, name)(task_id="migrate", **arguments), datetime.now(UTC)
    sensor.read_context({"logical_date": now, "data_interval_end": now}, now)
    sensor.condition()
