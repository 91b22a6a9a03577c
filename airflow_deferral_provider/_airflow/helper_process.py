"""Makes a helper process look like a worker to Airflow."""

from __future__ import annotations

import importlib
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2

#: Without this, a child of the Airflow 3 triggerer cannot import Airflow: its database URL is blocked.
ENVIRONMENT = {} if IS_AIRFLOW_2 else {"_AIRFLOW__REEXECUTED_PROCESS": "1"}
#: A trigger can read a mapped task's XComs only one at a time.
MAX_MAPPED_XCOMS = 100

Ask = Callable[[dict[str, Any]], dict[str, Any]]


def warm_up(handler: logging.Handler) -> None:
    """Before the fork: load what all helpers share, and send every log line to the handler."""
    settings: Any = importlib.import_module("airflow.settings")
    settings.MASK_SECRETS_IN_LOGS = True
    for name in ("DagBag", "BaseSensorOperator", "set_current_context", "context_to_airflow_vars"):
        getattr(sdk, name)
    if IS_AIRFLOW_2:
        settings.reconfigure_orm(disable_connection_pool=True)
    else:
        from airflow.sdk.execution_time.supervisor import block_orm_access

        settings.dispose_orm()  # or each fork would do so
        block_orm_access()
        _reply_type()
        _send_structlog_to_logging()
    with suppress(Exception):  # only to save time and memory
        _load_providers_and_plugins()
    for logger in (logging.getLogger("airflow"), logging.getLogger("airflow.task")):
        logger.handlers, logger.propagate = [], True
    handler.addFilter(_mask_the_arguments)
    logging.root.handlers = [handler]


def _mask_the_arguments(record: logging.LogRecord) -> bool:
    record.msg, record.args = masked(record.msg), masked(record.args)
    return True


def _load_providers_and_plugins() -> None:
    list(importlib.import_module("airflow.providers_manager").ProvidersManager().taskflow_decorators)
    sdk.integrate_macros_plugins()


def _send_structlog_to_logging() -> None:
    import structlog

    def as_text(logger: Any, level: str, event: Any) -> str:
        event = masked(dict(event))  # a secret is also known by its name
        parts = [event.pop("event", ""), *(f"{name}={value}" for name, value in event.items())]
        return " ".join(map(str, parts))

    structlog.configure(
        processors=[structlog.processors.format_exc_info, as_text],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )


def is_this_one() -> bool:
    """Whether this process is a helper on Airflow 3, which can ask for less than a worker."""
    runner = sys.modules.get("airflow.sdk.execution_time.task_runner")
    return isinstance(getattr(runner, "SUPERVISOR_COMMS", None), _Channel)


def connect(ask: Ask) -> None:
    """Have Airflow 3 send its requests through ``ask``, which answers as ``supervisor.ask`` does."""
    if not IS_AIRFLOW_2:
        from airflow.sdk.execution_time import task_runner

        task_runner.SUPERVISOR_COMMS = _Channel(ask)  # type: ignore[assignment]


@cache
def _reply_type() -> Any:
    from airflow.sdk.execution_time.comms import ToTask
    from pydantic import TypeAdapter

    return TypeAdapter(ToTask)


class _Channel:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    def send(self, msg: Any) -> Any:
        from airflow.sdk.exceptions import ErrorType
        from airflow.sdk.execution_time import comms

        if msg.type == "MaskSecret":  # the helper masks its own output
            return None
        if not msg.type.startswith(("GetXComSequence", "GetXComCount")):
            return self._request(msg.model_dump(mode="json", by_alias=True))
        values = self._all_xcoms(msg)
        if msg.type == "GetXComCount":
            return comms.XComCountResponse(len=len(values))
        if msg.type == "GetXComSequenceSlice":
            return comms.XComSequenceSliceResult(root=values[msg.start : msg.stop : msg.step])
        if -len(values) <= msg.offset < len(values):
            return comms.XComSequenceIndexResult(root=values[msg.offset])
        return comms.ErrorResponse(error=ErrorType.XCOM_NOT_FOUND)

    async def asend(self, msg: Any) -> Any:
        return self.send(msg)

    def _all_xcoms(self, msg: Any) -> list[Any]:
        """What a plain ``xcom_pull`` asks for, put together from requests that the triggerer knows."""
        which = {name: getattr(msg, name) for name in ("key", "dag_id", "run_id", "task_id")}

        def read(map_index: int) -> Any:
            return self._request({"type": "GetXCom", "map_index": map_index, **which}).value

        if getattr(msg, "include_prior_dates", False):
            self._request({"type": "the XComs of earlier runs"})
        if (value := read(-1)) is not None:
            return [value]
        where = {"dag_id": msg.dag_id, "run_ids": [msg.run_id], "task_ids": [msg.task_id]}
        if (count := self._request({"type": "GetTICount", **where}).count) > MAX_MAPPED_XCOMS:
            self._request({"type": f"the XComs of over {MAX_MAPPED_XCOMS} mapped tasks"})
        return [value for value in map(read, range(count)) if value is not None]

    def _request(self, request: dict[str, Any]) -> Any:
        from airflow.sdk.exceptions import AirflowRuntimeError

        answer = self._ask(request)
        if "error" in answer:
            raise AirflowRuntimeError(_reply_type().validate_python(answer["error"]))
        if reply := answer["reply"] and _reply_type().validate_python(answer["reply"]):
            _mask_its_secrets(reply)
        return reply


def _mask_its_secrets(reply: Any) -> None:
    """Airflow 3.0 leaves this to the supervisor, which does not see the output that a worker gets from us."""
    if reply.type == "VariableResult":
        sdk.mask_secret(reply.value, reply.key)
    elif reply.type == "ConnectionResult":
        sdk.mask_secret(reply.password)
        sdk.mask_secret(reply.extra)
