"""
Passes a helper's requests on to Airflow 3, as JSON: the triggerer's end.

A task asks its supervisor for connections, Variables and XComs. The triggerer's supervisor knows fewer
requests, and one that it does not know is never answered, which can freeze every trigger.
"""

from __future__ import annotations

import os
import uuid
from functools import cache
from typing import Any, get_args


def ask(request: dict[str, Any]) -> dict[str, Any]:
    """Returns ``{"reply"}``, ``{"error"}`` or ``{"refused"}``. It blocks, and must run under asgiref."""
    from airflow.sdk.exceptions import AirflowRuntimeError
    from airflow.sdk.execution_time import task_runner

    if (kind := _known_requests().get(request["type"])) is None:
        return {"refused": request["type"]}
    channel = getattr(task_runner, "SUPERVISOR_COMMS", None) or _channel_in_this_process()
    try:
        reply = channel.send(kind.model_validate(request))
    except AirflowRuntimeError as error:
        return {"error": error.error.model_dump(mode="json")}
    return {"reply": None if reply is None else reply.model_dump(mode="json", by_alias=True)}


@cache
def _known_requests() -> dict[str, Any]:
    from airflow.jobs.triggerer_job_runner import ToTriggerSupervisor

    kinds = get_args(get_args(ToTriggerSupervisor)[0])
    return {kind.__name__: kind for kind in kinds if kind.__module__.startswith("airflow.sdk.")}


@cache
def _channel_in_this_process() -> Any:
    """For ``doctor``, and for ``airflow dags test`` on 3.0, which have the database and no supervisor."""
    import psutil
    import structlog
    from airflow.sdk.execution_time.supervisor import InProcessSupervisorComms, InProcessTestSupervisor

    supervisor = InProcessTestSupervisor(
        id=uuid.uuid4(),
        pid=os.getpid(),
        process=psutil.Process(),
        process_log=structlog.get_logger(),
        client=InProcessTestSupervisor._api_client(),
    )
    supervisor.comms = InProcessSupervisorComms(supervisor=supervisor)
    return supervisor.comms
