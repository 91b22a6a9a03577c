"""
The cluster policy behind the ``[deferral] adopt_*`` options, which Airflow finds through an entry point.

Every Airflow process imports this while it starts, so it imports next to nothing.
"""

from __future__ import annotations

from typing import Any

from airflow.policies import hookimpl


@hookimpl(trylast=True)  # the deployment's own policies see the class that the DAG's author chose
def task_policy(task: Any) -> None:
    from airflow_deferral_provider._airflow.sdk import conf

    is_a_sensor = hasattr(getattr(task, "operator_class", type(task)), "poke")
    if conf.get("deferral", "adopt_sensors" if is_a_sensor else "adopt_operators", fallback=None):
        from airflow_deferral_provider._adoption.policy import adopt_if_chosen

        adopt_if_chosen(task)
