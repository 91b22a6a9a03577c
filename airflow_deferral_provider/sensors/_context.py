"""What sensors read of the run that they are in."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from airflow_deferral_provider.sources import LastingFault


def date_of_run(context: Any, name: str = "logical_date") -> datetime:
    """On Airflow 3, a run that was started by hand or by an asset may have only a ``run_after``."""
    date = context.get(name) or getattr(context.get("dag_run"), "run_after", None)
    if not isinstance(date, datetime):
        raise LastingFault(f"the task's context has no {name}")
    return date
