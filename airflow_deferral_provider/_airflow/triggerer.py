"""What a trigger can ask of Airflow 3. These block, and must run under asgiref."""

from __future__ import annotations

from functools import cache
from typing import Any

from airflow_deferral_provider._airflow import private, xcoms


def is_deferred(ti: Any) -> bool:
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    states = RuntimeTaskInstance.get_task_states(
        ti.dag_id, map_index=ti.map_index, task_ids=[ti.task_id], run_ids=[ti.run_id]
    )
    return "deferred" in states.get(ti.run_id, {}).values()


def read_xcom(ti: Any, key: str) -> Any:
    """Not ``ti.xcom_pull``, which sends a request that the triggerer never answers."""
    from airflow.sdk.execution_time.xcom import XCom

    if not private.missing("xcoms") and isinstance(value := xcoms.read(ti, key), dict):
        return value
    return xcoms.parsed(XCom.get_one(key=key, **xcoms.ids_of(ti)))


@cache
def host_name() -> str:
    """As in this triggerer's row of the table of jobs, on any version of Airflow."""
    from airflow.utils.net import get_hostname

    return str(get_hostname())
