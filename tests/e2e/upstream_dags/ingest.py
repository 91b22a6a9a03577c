"""A DAG whose runs never start. Tests write their states into the database."""

from datetime import UTC, datetime
from pkgutil import resolve_name

import airflow

from airflow_deferral_provider._airflow.sdk import DAG, BaseOperator

TaskGroup = resolve_name(f"airflow.{'utils.task_group' if airflow.__version__ < '3' else 'sdk'}:TaskGroup")

with DAG("ingest", schedule=None, start_date=datetime(2020, 1, 1, tzinfo=UTC)):
    for name in ("extract", "finalise"):
        BaseOperator(task_id=name)
    with TaskGroup("checks"):
        BaseOperator(task_id="rows")
        with TaskGroup("deep"):
            BaseOperator(task_id="sums")
    with TaskGroup("loads", prefix_group_id=False):
        for name in ("load", "load_0"):  # the first is given mapped instances
            BaseOperator(task_id=name)
