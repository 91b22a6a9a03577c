"""What a trigger can ask of Airflow. These block, and must run under asgiref."""

from __future__ import annotations

import pkgutil
from functools import cache
from typing import Any

from airflow_deferral_provider._airflow import private, xcoms
from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2


def state_of(ti: Any) -> str | None:
    if IS_AIRFLOW_2:
        model = pkgutil.resolve_name("airflow.models.taskinstance:TaskInstance")
        return getattr(model.get_task_instance(**xcoms.ids_of(ti)), "state", None)
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    states = RuntimeTaskInstance.get_task_states(
        ti.dag_id, map_index=ti.map_index, task_ids=[ti.task_id], run_ids=[ti.run_id]
    )
    return next(iter(states.get(ti.run_id, {}).values()), None)


def read_xcom(ti: Any, key: str) -> Any:
    """Not ``ti.xcom_pull``, which sends a request that the Airflow 3 triggerer never answers."""
    if not private.missing("xcoms") and isinstance(value := xcoms.read(ti, key), dict):
        return value
    home = "airflow.models.xcom" if IS_AIRFLOW_2 else "airflow.sdk.execution_time.xcom"
    return xcoms.parsed(pkgutil.resolve_name(f"{home}:XCom").get_one(key=key, **xcoms.ids_of(ti)))


@cache
def host_name() -> str:
    """As in this triggerer's row of the table of jobs, on any version of Airflow."""
    from airflow.utils.net import get_hostname

    return str(get_hostname())
