"""What a trigger can ask of Airflow 3. These block, and must run under asgiref."""

from __future__ import annotations

from typing import Any

from airflow_deferral_provider._airflow import xcoms


def is_deferred(ti: Any) -> bool:
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    states = RuntimeTaskInstance.get_task_states(
        ti.dag_id, map_index=ti.map_index, task_ids=[ti.task_id], run_ids=[ti.run_id]
    )
    return "deferred" in states.get(ti.run_id, {}).values()


def read_xcom(ti: Any, key: str) -> Any:
    """Not ``ti.xcom_pull``, which sends a request that the triggerer never answers."""
    from airflow.sdk.execution_time.xcom import XCom

    return xcoms.read(ti, key) or XCom.get_one(
        key=key, dag_id=ti.dag_id, task_id=ti.task_id, run_id=ti.run_id, map_index=ti.map_index
    )
