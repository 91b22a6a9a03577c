"""What sensors read of the DAG and the run that they are in."""

from __future__ import annotations

from datetime import datetime, time, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2


def dag_timezone(sensor: Any) -> Any:
    from airflow.settings import TIMEZONE

    return sensor.dag.timezone if sensor.has_dag() else TIMEZONE


def zone_of(of_day: time, default: tzinfo) -> tzinfo:
    zone = of_day.tzinfo or default
    name = getattr(zone, "zone", None)  # pytz would give the offset that the zone had around 1900
    return ZoneInfo(name) if name else zone


def due_at(context: Any) -> datetime | None:
    """When the run was to start, however late it did."""
    known = context or {}
    due = known.get("data_interval_end") if IS_AIRFLOW_2 else getattr(known.get("dag_run"), "run_after", None)
    return due if isinstance(due, datetime) else None
