"""A wait's two records are XComs of its task: the worker's, and its trigger's update."""

from __future__ import annotations

from typing import Any

from airflow_deferral_provider._airflow import xcoms
from airflow_deferral_provider._airflow.sdk import Logged
from airflow_deferral_provider._contract import status
from airflow_deferral_provider._contract.status import Status

STATUS_KEY = "deferral_status"
UPDATE_KEY = "deferral_update"
#: Has the id of the worker's record, if somebody has woken the task from that deferral while its job runs.
WOKEN_KEY = "deferral_woken"


def write(ti: Any, key: str, record: Status, writer: Logged) -> None:
    """It blocks. No wait depends on it, so an error is only logged."""
    try:
        xcoms.write(ti, key, status.dump(record))
    except Exception as error:
        writer.log.info("The list of waits could not be brought up to date: %s", type(error).__name__)
