"""Says what is awaited, in the same words for our own sensors and for the official ones."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider.sources import spell_time

if TYPE_CHECKING:
    from airflow_deferral_provider._backends.conditions import ExternalTaskCondition

BY_A_CALLABLE = "accepted by its callable"


def s3_keys(keys: Iterable[Sequence[str]]) -> str:
    return f"{masked(', '.join(f's3://{bucket}/{key}' for bucket, key in keys)):.700}"


def query(sql: str, parameters: Any, conn_id: str) -> str:
    """The caller takes the secrets out of both."""
    given = f" with {parameters}" if parameters else ""
    return f"the query `{' '.join(sql.split()):.300}`{given} on {conn_id}"


def request(method: str, endpoint: Any, parameters: Any, conn_id: str) -> str:
    """The caller takes the secrets out of the parameters."""
    path = masked(str(endpoint)).partition("?")[0] or "/"  # a query may hold a token of any name
    given = f" with {parameters}" if parameters and isinstance(parameters, dict) else ""
    return f"{method.upper()} {path}{given} on {conn_id}"


def redis_key(key: str, conn_id: str) -> str:
    return f"the Redis key {key} on {conn_id}"


def file(path: Any, conn_id: str) -> str:
    return f"the file {path} on {conn_id}"


def moment(when: datetime) -> str:
    return f"the time {spell_time(when)}"


def upstream(condition: ExternalTaskCondition) -> str:
    dates = list(map(datetime.fromisoformat, condition["dates"]))
    group = condition["group_id"] and f"the group {condition['group_id']}"
    part = ", ".join(condition["task_ids"]) or group
    what = f"{part} in the DAG {condition['dag_id']}" if part else f"the DAG {condition['dag_id']}"
    if len(dates) > 1:
        when = f", in {len(dates)} runs from {spell_time(dates[0])} to {spell_time(dates[-1])}"
    else:
        when = f" at {spell_time(dates[0])}" if dates else ", of which no run is due"
    allowed = condition["allowed"]
    return (
        what + when + ("" if allowed == ["success"] else f" (in the state {' or '.join(map(str, allowed))})")
    )
