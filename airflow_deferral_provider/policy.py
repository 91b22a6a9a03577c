"""
The cluster policy behind ``[deferral] adopt_sensors``, which Airflow finds through an entry point.

Every Airflow process imports this while it starts, so it imports next to nothing.
"""

from __future__ import annotations

from typing import Any

from airflow.policies import hookimpl


@hookimpl(trylast=True)  # the deployment's own policies see the class that the DAG's author chose
def task_policy(task: Any) -> None:
    if not hasattr(getattr(task, "operator_class", type(task)), "poke"):
        return
    from airflow_deferral_provider._airflow.sdk import conf

    if conf.get("deferral", "adopt_sensors", fallback=None):
        from airflow_deferral_provider._adoption.policy import adopt_if_chosen

        adopt_if_chosen(task)
