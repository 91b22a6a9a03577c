"""Runs the example that goes on at 06:00, in a time zone in which that is only moments away."""

import sys
from datetime import UTC, datetime, timedelta

from .airflow import AIRFLOW_3, Airflow, Run
from .environments import ROOT

DAG_ID = "go_on_at_six"
# The command line has no option for run_after.
TRIGGER = """
import sys
from datetime import datetime
from airflow.api.common.trigger_dag import trigger_dag
from airflow.utils.types import DagRunTriggeredByType as By
due = datetime.fromisoformat(sys.argv[2])
trigger_dag(sys.argv[1], run_id="five", run_after=due, logical_date=due, triggered_by=By.CLI)
"""


def five_oclock(seconds_to_six: float) -> datetime:
    return datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=seconds_to_six - 3600)


def start(airflow: Airflow, five: datetime) -> Run:
    """The run that was due at that instant, which the DAG's zone is made to call 05:00."""
    since_midnight = int(five.timestamp()) % 86400
    offset = (5 * 3600 - since_midnight + 43200) % 86400 - 43200
    example = (ROOT / "docs" / "examples" / f"{DAG_ID}.py").read_text()
    moved = example.replace('"Europe/Berlin"', f"pendulum.FixedTimezone({offset})")
    (airflow.home / "dags" / f"{DAG_ID}.py").write_text(moved)
    airflow.cli(["dags", "reserialize"])
    if not AIRFLOW_3:
        return airflow.trigger(DAG_ID, logical_date=five)[DAG_ID]
    airflow.process("trigger", [sys.executable, "-c", TRIGGER, DAG_ID, five.isoformat()]).finish()
    return Run(airflow, DAG_ID, "five")
