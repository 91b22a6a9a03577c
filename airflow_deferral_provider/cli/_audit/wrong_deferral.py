"""``wrong-when-deferred``: tasks that end differently once they defer by themselves."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from airflow_deferral_provider._adoption.classes import path_of
from airflow_deferral_provider._adoption.classifier import has_a_stand_in, is_official
from airflow_deferral_provider._adoption.jobs.classes import JobClass
from airflow_deferral_provider._airflow.operators import is_airflow_2s_external_sensor, was_given
from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2
from airflow_deferral_provider.cli._audit import mapping, skipped_code
from airflow_deferral_provider.cli._audit.findings import Finding
from airflow_deferral_provider.cli._audit.load import Folder
from airflow_deferral_provider.cli._audit.tasks import Task


def check(task: Task, folder: Folder) -> Iterator[Finding]:
    if task.defers_by_itself and task.loses_code_in:
        message = f"Deferred, {task.loses_code_in} skips what its execute() does after super().execute()."
        yield Finding("wrong-when-deferred", task, message, _way_to_keep_the_code(task.operator))
    is_deferred = task.defers_by_itself and is_official(task.operator, "ExternalTaskSensor")
    if is_deferred and (faults := list(_faults(task.operator, folder))):
        message = f"Deferred, the official sensor {', and '.join(faults)}."
        yield Finding("wrong-when-deferred", task, message, _cure(task.operator))


def _way_to_keep_the_code(operator: Any) -> str:
    job = JobClass.of(operator.__class__)
    if job is None or job.why_it_must_not_defer:
        return f"{skipped_code.CURE}, or pass deferrable=False."
    return (
        f"If what comes before that call may be repeated after the job has ended, "
        f"add {path_of(operator.__class__)} to [deferral] adopt_operators. Otherwise pass deferrable=False."
    )


def _cure(sensor: Any) -> str:
    ours = "ExternalTaskSensor from airflow_deferral_provider.sensors, which takes the same arguments."
    if not has_a_stand_in(sensor):
        return f"Use {ours}"
    adopt = f"Add {path_of(type(sensor))} to [deferral] adopt_sensors"
    return f"{adopt}{', and remove deferrable=True' * was_given(sensor, 'deferrable')}. Or use {ours}"


def _faults(sensor: Any, folder: Folder) -> Iterator[str]:
    endings = [name for name in ("failed_states", "skipped_states") if getattr(sensor, name)]
    given = sensor.external_task_ids  # it may be an XComArg, or hold some
    names = [name for name in given if isinstance(name, str)] if isinstance(given, list | tuple | set) else []
    if is_airflow_2s_external_sensor(sensor):
        ignored = endings + ["check_existence"] * bool(sensor.check_existence)
        if was_given(sensor, "timeout") and not sensor.execution_timeout:
            ignored.append("timeout")
        if ignored:
            yield f"ignores {' and '.join(ignored)}"
    elif endings and not IS_AIRFLOW_2:
        if sensor.external_task_group_id:
            yield f"applies {' and '.join(endings)} only once every task of the group is in them"
        elif len(names) > 1:
            yield f"applies {' and '.join(endings)} only once all of its tasks are in them"
    upstream = folder.dags.get(sensor.external_dag_id) if isinstance(sensor.external_dag_id, str) else None
    for name in names:
        node = upstream and upstream.task_dict.get(name)
        if node and (mapping.is_mapped(node) or node.get_closest_mapped_task_group()):
            yield f"succeeds for the mapped task {name} when exactly one instance has succeeded"
