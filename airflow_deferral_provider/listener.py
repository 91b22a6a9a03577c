"""
The plugin that lets adoption be turned off under waiting tasks. Airflow finds it through an entry point.

Every task loads every plugin, so this imports next to nothing until a task has need of it.
"""

from __future__ import annotations

import sys
from typing import Any

from airflow.listeners import hookimpl
from airflow.plugins_manager import AirflowPlugin


@hookimpl
def on_task_instance_running(task_instance: Any) -> None:
    task = getattr(task_instance, "task", None)
    if not (hasattr(task, "poke") or hasattr(task, "deferrable") or hasattr(task, "trigger_dag_id")):
        return
    from airflow_deferral_provider._airflow.sdk import BaseSensorOperator, conf
    from airflow_deferral_provider._airflow.sensors import resume_method

    option = "adopt_sensors" if isinstance(task, BaseSensorOperator) else "adopt_operators"
    is_on = conf.get("deferral", option, fallback=None) or hasattr(task, "_deferral_resume")
    if is_on or resume_method(task_instance):
        from airflow_deferral_provider._adoption import starting

        starting.before_it_runs(task_instance)


class AdoptionPlugin(AirflowPlugin):
    name = "deferral_adoption"
    listeners = [sys.modules[__name__]]  # noqa: RUF012
