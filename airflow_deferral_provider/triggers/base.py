from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, ClassVar

from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from airflow_deferral_provider._contract.records import Plan
from airflow_deferral_provider._runtime.memory import try_is_deferred
from airflow_deferral_provider._runtime.one_off import find_source
from airflow_deferral_provider._runtime.reports import TOLD_KEY
from airflow_deferral_provider._runtime.secrets import DIGEST_KEY
from airflow_deferral_provider._runtime.threads import off_the_loop
from airflow_deferral_provider._runtime.trigger import TriggerLoop, cancel_work
from airflow_deferral_provider.sources import Condition, Source

_CANCEL_TIMEOUT = 60.0
#: In a cancel request, the path of the source that sends it, where that is not the one that is watched.
_JOB_SOURCE_KEY = "deferral_source"


class ConditionTrigger(BaseTrigger):
    """
    Watches a condition until it holds or a worker should look. It never fails a task.

    Sensors build their triggers.

    :param condition: what to wait for, as plain JSON.
    :param request_timeout: the sensor's own, if it has one.
    :param cancel: if the sensor has a job, the request that stops it. Empty where there is no such request.
    :param plan: the fields of a ``Plan``.
    """

    source: ClassVar[type[Source]]

    def __init__(
        self,
        *,
        condition: Condition,
        request_timeout: float | None = None,
        cancel: Condition | None = None,
        **plan: Any,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # Thousands of conditions then share one copy of each name.
        self.condition = {sys.intern(str(name)): value for name, value in condition.items()}
        self.digest = self.condition.pop(DIGEST_KEY, None)
        self.told = self.condition.pop(TOLD_KEY, None)
        self.request_timeout = request_timeout
        self.cancel = cancel
        self.plan = Plan(**plan)

    def serialize(self) -> tuple[str, dict[str, Any]]:
        # An older triggerer refuses these, as it must: it would misread a job's result, or share a write.
        # They are left out where unused, so that it can run all other waits.
        plan = self.plan._asdict()
        given = {"request_timeout": self.request_timeout, "cancel": self.cancel}
        given["effect_key"] = plan.pop("effect_key")
        newer = {name: value for name, value in given.items() if value is not None}
        ours = {DIGEST_KEY: self.digest, TOLD_KEY: self.told}
        condition = self.condition | {name: value for name, value in ours.items() if value}
        return classpath(self), {"condition": condition, **plan, **newer}

    def run(self) -> AsyncIterator[TriggerEvent]:
        return TriggerLoop(self).run()

    async def on_kill(self) -> None:
        """Airflow 3.3 calls this when a task is cleared or marked, but also when its trigger has moved."""
        if not self.cancel:
            return
        # Airflow repeats its cancellation every second until this returns, which would cut the request short.
        cancelling = asyncio.create_task(self._cancel_job(self.cancel))
        while not cancelling.done():
            with suppress(asyncio.CancelledError):
                await asyncio.shield(cancelling)

    async def _cancel_job(self, request: Condition) -> None:
        try:
            async with asyncio.timeout(_CANCEL_TIMEOUT):
                if await sync_to_async(try_is_deferred)(self.task_instance):
                    self.log.info("The task is still deferred, so its job goes on.")
                    return
                path = request.get(_JOB_SOURCE_KEY)
                source = await (off_the_loop(find_source, path) if path else self.find_source())
                await cancel_work(source, request, self.request_timeout)
        except Exception as error:
            self.log.warning("Could not cancel the job, which may still be running: %r", error)
        else:
            self.log.info("Cancelled the job.")

    async def find_source(self) -> type[Source]:
        return self.source


class SourceTrigger(ConditionTrigger):
    """
    The trigger of any source that has none named after it.

    :param source_path: the source's class, as ``module:Class``.
    """

    def __init__(self, *, source_path: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.source_path = source_path

    def serialize(self) -> tuple[str, dict[str, Any]]:
        path, arguments = super().serialize()
        return path, {"source_path": self.source_path, **arguments}

    async def find_source(self) -> type[Source]:
        return await off_the_loop(find_source, self.source_path)


def trigger_for(
    source: type[Source], job_source: type[Source] | None = None, **arguments: Any
) -> ConditionTrigger:
    if arguments.get("cancel") and job_source and job_source is not source:
        arguments["cancel"] = {**arguments["cancel"], _JOB_SOURCE_KEY: _path_of(job_source)}
    named = _named_trigger(source)
    return named(**arguments) if named else SourceTrigger(source_path=_path_of(source), **arguments)


def _named_trigger(source: type[Source]) -> type[ConditionTrigger] | None:
    return next(
        (each for each in ConditionTrigger.__subclasses__() if vars(each).get("source") is source), None
    )


def _path_of(source: type[Source]) -> str:
    """Ours are reached through their triggers' public names, which leaves their modules free to move."""
    named = _named_trigger(source)
    if named and named.__module__.startswith(f"{__package__}."):
        return f"{__package__}:{named.__name__}.source"
    return f"{source.__module__}:{source.__qualname__}"


def classpath(trigger: object) -> str:
    """Ours are stored under their public name, which leaves their modules free to move."""
    module = type(trigger).__module__
    return f"{__package__ if module.startswith(f'{__package__}.') else module}.{type(trigger).__qualname__}"
