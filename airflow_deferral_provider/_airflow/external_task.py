"""Airflow's own ``ExternalTaskSensor``, with its link and errors. Importing it loads Airflow's models."""

from __future__ import annotations

import importlib
from typing import Any

from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2, AirflowException

_module = importlib.import_module(
    "airflow.sensors.external_task" if IS_AIRFLOW_2 else "airflow.providers.standard.sensors.external_task"
)

OfficialSensor: Any = _module.ExternalTaskSensor
ExternalDagLink: Any = _module.ExternalDagLink
#: The XCom from which newer releases of that link take the upstream's run ids.
RUN_IDS_KEY: str | None = getattr(_module, "XCOM_EXTERNAL_RUN_IDS", None)


def official_error(name: str, message: str) -> Exception:
    """Airflow 2 has one class for them all."""
    error: Exception = getattr(_module, name, AirflowException)(message)
    return error
