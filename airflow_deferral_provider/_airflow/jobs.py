"""What Airflow does around an official job operator and its trigger, in each version."""

from __future__ import annotations

import asyncio
import pkgutil
import sys
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import airflow
from airflow.triggers.base import BaseTrigger
from packaging.version import Version

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._airflow.operators import code_behind, code_of, deferrable_attribute
from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2

#: Towards ``max_active_tis_per_dag`` and ``max_active_tis_per_dagrun``.
LIMITS_COUNT_DEFERRED_TASKS = Version(airflow.__version__).release >= (3, 3)
#: ``TriggerDagRunOperator.execute()`` raises a request, and the task runner starts the run and waits.
RUNNER_WAITS_FOR_DAG_RUNS = not IS_AIRFLOW_2


def deferral_asked_of_the_runner(error: Any) -> Any:
    """The ``TaskDeferred`` that Airflow 3 makes of that request. None for any other error."""
    if type(error).__name__ != "DagRunTriggerException":
        return None
    trigger = pkgutil.resolve_name("airflow.providers.standard.triggers.external_task:DagStateTrigger")(
        dag_id=error.trigger_dag_id,
        states=error.allowed_states + error.failed_states,
        execution_dates=None,
        run_ids=[error.dag_run_id],
        poll_interval=error.poke_interval,
    )
    return sdk.TaskDeferred(trigger=trigger, method_name="execute_complete")


def retries_after_a_failed_dag_run() -> bool:
    """When the runner waits in the slot. After a deferral, every version does."""
    from airflow.sdk.execution_time import task_runner

    wait = getattr(task_runner, "_handle_trigger_dag_run", None)
    return wait is not None and "_handle_current_task_failed" in code_behind(wait).co_names


def has_post_execute(task: Any) -> bool:
    return bool(task._post_execute_hook) or type(task).post_execute is not sdk.BaseOperator.post_execute


def execute_reads(cls: Any, attribute: str) -> bool:
    return attribute in code_behind(cls.execute).co_names


def after_the_hooks(task: Any, function: Callable[[Any], None]) -> None:
    """Has it called with the context, between the user's last hook and ``execute()``."""
    callbacks = task.on_execute_callback or []
    vars(task)["on_execute_callback"] = [
        *(callbacks if isinstance(callbacks, list) else [callbacks]),
        function,
    ]


@contextmanager
def switched(task: Any, deferrable: bool, attributes: Mapping[str, Any]) -> Iterator[None]:
    """Only the official code sees the switch. Setting an attribute would also record it as an argument."""
    changes = {deferrable_attribute(task): deferrable, **attributes}
    before = {name: getattr(task, name) for name in changes}
    vars(task).update(changes)
    try:
        yield
    finally:
        vars(task).update(before)


def triggers_of(cls: type) -> set[type]:
    """The classes of trigger that an operator's code mentions."""
    modules = [vars(sys.modules[each.__module__]) for each in cls.__mro__ if each.__module__ in sys.modules]
    named = (module.get(name) for each in code_of(cls).classes for name in each.names for module in modules)
    return {each for each in named if isinstance(each, type) and issubclass(each, BaseTrigger)}


def has_on_kill(trigger_class: type) -> bool:
    return any("on_kill" in vars(each) for each in trigger_class.__mro__ if each is not BaseTrigger)


def stops_its_job_when_cleared(trigger_class: type) -> bool:
    """Airflow calls a trigger's ``on_kill()`` from 3.3. Before, a trigger had to ask for its task's state."""
    is_called = hasattr(BaseTrigger, "on_kill")
    return (is_called and has_on_kill(trigger_class)) or hasattr(trigger_class, "safe_to_cancel")


def first_event(trigger: BaseTrigger, deadline: float | None = None) -> Any:
    """Runs a trigger in this process, and returns the payload that it would resume its task with."""

    async def watch() -> Any:
        try:
            async with asyncio.timeout(deadline and deadline - time.time()) as limit:
                async for event in trigger.run():
                    return event.payload
        except TimeoutError:
            if not limit.expired():
                raise
        if limit.expired():  # some triggers swallow their cancellation
            return {"status": "timeout"}
        raise sdk.AirflowException(f"{type(trigger).__name__} has ended without an event.")

    return asyncio.run(_cleaning_up(trigger, watch()))


def kill(trigger: Any) -> None:
    # In a thread, because a signal's handler may call this while first_event() has a loop running.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, _cleaning_up(trigger, trigger.on_kill())).result()


async def _cleaning_up(trigger: BaseTrigger, work: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await work
    finally:
        with suppress(Exception):  # as the triggerer does
            await trigger.cleanup()
