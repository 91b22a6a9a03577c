"""``no-timeout``, ``fast-poll``, ``local-file`` and ``soft-fail``: what a sensor's arguments give away."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from airflow_deferral_provider._adoption.classifier import is_adopted, is_official, is_ours
from airflow_deferral_provider._airflow.class_names import waits_for_a_time
from airflow_deferral_provider._airflow.operators import is_airflow_2s_external_sensor, was_given
from airflow_deferral_provider.cli._audit.findings import Finding
from airflow_deferral_provider.cli._audit.tasks import Task

_DEFAULT_TIMEOUT = timedelta(days=7).total_seconds()
_FAST = 10


def check(task: Task) -> Iterator[Finding]:
    sensor = task.operator
    if _has_no_timeout(task):
        # Deferred, Airflow 2's own ExternalTaskSensor looks at nothing else.
        old = task.defers_by_itself and is_airflow_2s_external_sensor(sensor)
        yield Finding(
            "no-timeout",
            task,
            "It has no timeout but the default of seven days.",
            f"Set {'execution_timeout' if old else 'timeout'} to how long the wait may take.",
        )
    # Our triggers share one client for a connection, limit its rate, and slow down when it is throttled.
    is_paced = task.defers_by_itself and is_ours(sensor)
    if _polls_fast(sensor) and _is_remote(sensor) and not is_paced:
        yield Finding(
            "fast-poll",
            task,
            f"It asks a remote service every {sensor.poke_interval:g} s.",
            "Raise poke_interval to 30 or more, or pass exponential_backoff=True.",
        )
    # Ours notices a triggerer that sees another folder, says so, and has workers poke.
    if task.mode == "deferred" and _is_local(sensor) and not is_ours(sensor, "FileSensor"):
        yield Finding(
            "local-file",
            task,
            "It is deferred, so the triggerer must see the same files as the workers.",
            "Use FileSensor from airflow_deferral_provider.sensors, which notices when it does not. Or mount "
            "the folder at the same path on the triggerer, and ignore this rule.",
        )
    for name in ("soft_fail", "never_fail"):
        if getattr(sensor, name, False) and not _cannot_time_out(task):
            yield Finding(
                "soft-fail",
                task,
                f"With {name}, a timeout skips the task and leaves the run green.",
                f"If someone should hear of it, remove {name} or add an on_skipped_callback.",
            )


def _has_no_timeout(task: Task) -> bool:
    sensor = task.operator
    if sensor.timeout != _DEFAULT_TIMEOUT or waits_for_a_time(sensor) or task.dag.dagrun_timeout:
        return False
    if getattr(sensor, "timeout_at", None) is not None:
        return False
    limits_one_poke = task.mode == "reschedule" or (is_adopted(sensor) and sensor.reschedule)
    if sensor.execution_timeout and not limits_one_poke:
        return False
    return not was_given(sensor, "timeout")


def _cannot_time_out(task: Task) -> bool:
    """These pass no timeout to their trigger."""
    names = ("TimeSensor", "TimeSensorAsync", "DateTimeSensorAsync", "WaitSensor")
    return task.defers_by_itself and is_official(task.operator, *names)


def _polls_fast(sensor: Any) -> bool:
    if sensor.exponential_backoff and (not sensor.max_wait or sensor.max_wait.total_seconds() > _FAST):
        return False
    return bool(sensor.poke_interval <= _FAST)


def _is_local(sensor: Any) -> bool:
    if is_ours(sensor, "ObjectStorageSensor"):
        return str(sensor.path).startswith(("file:", "local:"))
    return is_official(sensor, "FileSensor", "BashSensor") or is_ours(sensor, "FileSensor")


def _is_remote(sensor: Any) -> bool:
    return not _is_local(sensor) and any(name.endswith("conn_id") for name in vars(sensor))
