"""Reaches a source from blocking code, such as a worker's. Each request gets its own client and loop."""

from __future__ import annotations

import asyncio
import contextvars
import pkgutil
from collections.abc import Coroutine
from typing import Any

from airflow_deferral_provider._airflow import connections
from airflow_deferral_provider._airflow.sdk import AirflowNotFoundException
from airflow_deferral_provider._checks.environment import environment
from airflow_deferral_provider._checks.runner import Runner
from airflow_deferral_provider._checks.secrets import scrub
from airflow_deferral_provider._checks.threads import Threads
from airflow_deferral_provider.sources import Answer, Condition, LastingFault, PassingFault, Source


def find_source(source: type[Source] | str | None) -> type[Source]:
    found = pkgutil.resolve_name(source) if isinstance(source, str) else source
    if not (isinstance(found, type) and issubclass(found, Source)):
        raise TypeError(f"source_class must be a Source or the path of one, not {source!r}")
    return found


def look_up(conn_id: str | None, *, optional: bool = False) -> Any:
    """The connection; None if there is no id, or if an optional one is not defined."""
    if conn_id is None:
        return None
    try:
        return connections.get(conn_id)
    except AirflowNotFoundException:
        if optional:
            return None
        raise LastingFault(f"the connection {conn_id!r} is not defined") from None
    except Exception as error:
        message = f"the connection {conn_id!r} could not be looked up: {type(error).__name__}: {error}"
        raise PassingFault(scrub(message, None)) from None


def runner_for(
    source: type[Source] | str | None,
    connection: Any,
    condition: Condition,
    request_timeout: float | None = None,
    hook: Any = None,
) -> Runner:
    here, options = environment.get(), condition.get("options") or {}
    settings = here.settings(request_timeout)
    return Runner(find_source(source), connection, options, settings, here.clock, on_worker=True, hook=hook)


def check(
    source: type[Source] | str | None,
    connection: Any,
    condition: Condition,
    request_timeout: float | None = None,
    hook: Any = None,
) -> Answer:
    return _run(runner_for(source, connection, condition, request_timeout, hook).check_once(condition))


def send(source: type[Source] | str | None, request: Condition, request_timeout: float | None) -> Answer:
    connection = look_up(request.get("conn_id"))
    return _run(runner_for(source, connection, request, request_timeout).send_once(request))


def _run(call: Coroutine[Any, Any, Answer]) -> Answer:
    async def main() -> Answer:
        # Python's own executor would hold the task up for as long as a call to asyncio.to_thread hangs.
        asyncio.get_running_loop().set_default_executor(threads)
        return await call

    # The loop gets its own thread, so that execution_timeout and SIGTERM, which raise in the main
    # thread, cannot be swallowed by one of its callbacks.
    threads = Threads()
    try:
        answer: Answer = threads.submit(contextvars.copy_context().run, asyncio.run, main()).result()
    finally:
        threads.shutdown()
    return answer
