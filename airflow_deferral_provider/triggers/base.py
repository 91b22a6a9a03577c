from __future__ import annotations

import asyncio
import json
import math
import pkgutil
import time
from collections.abc import AsyncIterator
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from airflow.triggers.base import BaseTrigger, TriggerEvent

from airflow_deferral_provider import _pace
from airflow_deferral_provider._secrets import scrub
from airflow_deferral_provider._watcher import Wait, Watcher
from airflow_deferral_provider.sources._answer import Answer, Condition, Fault
from airflow_deferral_provider.sources._base import Source
from airflow_deferral_provider.triggers import _events
from airflow_deferral_provider.triggers._shared_source import SharedSource

#: Log lines and events per second. A flood of either can deadlock the Airflow 3 triggerer.
_OUTPUT_RATE = 400.0
_output_limits: WeakKeyDictionary[asyncio.AbstractEventLoop, _pace.RateLimit] = WeakKeyDictionary()


class ConditionTrigger(BaseTrigger):
    """
    Watches a condition until it holds or a worker should look. It never fails a task.

    Sensors build their triggers. All times are seconds since the epoch.

    :param condition: what to wait for, as plain JSON.
    :param poke_interval: seconds between checks.
    :param recheck_at: when to wake a worker whatever has happened: the deadline, or sooner.
    :param not_before: the event is held until then.
    :param backoff_since: with ``exponential_backoff``, when the wait began.
    :param max_wait: the longest interval under backoff.
    :param confirm: a worker judges what is found, so the event carries no value.
    :param rejected: the fingerprint of what a worker has already turned down.
    :param outage_since: when the source last stopped answering, if it has not answered since.
    :param max_outage: seconds of outage after which to wake a worker.
    :param tolerate_faults: a worker is rechecking anyway, so no fault wakes it early.
    """

    source: ClassVar[type[Source]]

    def __init__(
        self,
        *,
        condition: Condition,
        poke_interval: float = 60.0,
        recheck_at: float | None = None,
        not_before: float = 0.0,
        backoff_since: float | None = None,
        max_wait: float | None = None,
        confirm: bool = False,
        rejected: str | None = None,
        outage_since: float | None = None,
        max_outage: float = 1800.0,
        tolerate_faults: bool = False,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.condition = condition
        self.poke_interval = poke_interval
        self.recheck_at = recheck_at
        self.not_before = not_before
        self.backoff_since = backoff_since
        self.max_wait = max_wait
        self.confirm = confirm
        self.rejected = rejected
        self.outage_since = outage_since
        self.max_outage = max_outage
        self.tolerate_faults = tolerate_faults

    def serialize(self) -> tuple[str, dict[str, Any]]:
        module = type(self).__module__
        # Ours are stored under their public name, which leaves their modules free to move.
        package = __package__ if module.startswith(f"{__package__}.") else module
        arguments = {name: getattr(self, name) for name in ConditionTrigger.__init__.__kwdefaults__ or ()}
        return f"{package}.{type(self).__qualname__}", {"condition": self.condition, **arguments}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        try:
            source = await self._source_class()
            conn_id, options = self.condition.get("conn_id"), self.condition.get("options") or {}
            with Watcher.current().watch(
                (id(source), conn_id, json.dumps(options, sort_keys=True)),
                lambda: SharedSource(source, conn_id, options),
                self.condition,
                self._interval,
            ) as wait:
                event = await self._follow(wait)
        except Exception as crash:
            event = _events.recheck(scrub(f"{type(crash).__name__}: {crash}", None), None)
        if (hold := self.not_before - time.time()) > 0:
            await asyncio.sleep(hold)
        await _turn_to_write()
        yield TriggerEvent(event)

    async def _source_class(self) -> type[Source]:
        return self.source

    def _interval(self) -> float:
        if self.backoff_since is None:
            return self.poke_interval
        return _pace.backed_off(self.poke_interval, time.time() - self.backoff_since, self.max_wait)

    async def _follow(self, wait: Wait[Answer | Fault]) -> dict[str, Any]:
        # Workers stand down only for a trigger that has had an answer.
        fault = Fault("no answer yet", passing=True) if self.tolerate_faults else None
        # If the worker got an answer and this triggerer never does, it may have no route: do not sit out
        # a whole max_outage before a worker looks.
        first_answer_by = math.inf if self.outage_since else time.time() + _pace.FALLBACK_INTERVAL
        # An answer that may be about another folder is doubted, until one has proved to be about ours.
        doubted: Answer | None = None
        trusted = False
        doubt_until = time.time() + max(self._interval(), _pace.SAFETY_INTERVAL)
        while True:
            wake_at = min(self.recheck_at or math.inf, doubt_until if doubted else math.inf)
            if fault and self.outage_since is not None and not self.tolerate_faults:
                wake_at = min(wake_at, self.outage_since + self.max_outage, first_answer_by)
            if time.time() >= wake_at:
                if doubted and not fault:
                    return _events.doubt(doubted.fingerprint)
                return _events.recheck(fault.message if fault else None, self.outage_since)

            outcome = await wait.change(timeout=wake_at - time.time())
            if isinstance(outcome, Fault):
                fault = outcome
                if not fault.passing and not self.tolerate_faults:
                    return _events.recheck(fault.message, None)
                await self._outage_goes_on(fault)
            elif outcome is not None:
                fault, first_answer_by = None, math.inf
                await self._outage_is_over()
                trusted = trusted or not outcome.foreign
                doubted = None if trusted else outcome
                if outcome.state != "not_yet" and outcome.fingerprint != self.rejected:
                    if doubted:
                        return _events.doubt(outcome.fingerprint)
                    decided = outcome.state == "found" and not self.confirm
                    return _events.found(outcome.value) if decided else _events.recheck(None, None)

    async def _outage_goes_on(self, fault: Fault) -> None:
        if self.outage_since is None and not self.tolerate_faults:
            self.outage_since = time.time()
            await _turn_to_write()
            self.log.warning("The source gives no answer; still trying: %s", fault.message)

    async def _outage_is_over(self) -> None:
        if self.outage_since is not None:
            lasted, self.outage_since = time.time() - self.outage_since, None
            await _turn_to_write()
            self.log.info("The source answers again after %.0f s.", lasted)


class SourceTrigger(ConditionTrigger):
    """
    The trigger of a sensor with a source of its own.

    :param source_path: the source's class, as ``module:Class``.
    """

    def __init__(self, *, source_path: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.source_path = source_path

    def serialize(self) -> tuple[str, dict[str, Any]]:
        classpath, arguments = super().serialize()
        return classpath, {"source_path": self.source_path, **arguments}

    async def _source_class(self) -> type[Source]:
        source: type[Source] = await asyncio.to_thread(pkgutil.resolve_name, self.source_path)
        if not (isinstance(source, type) and issubclass(source, Source)):
            raise TypeError(f"{self.source_path} is not a Source")
        return source


async def _turn_to_write() -> None:
    loop = asyncio.get_running_loop()
    if loop not in _output_limits:
        _output_limits[loop] = _pace.RateLimit(_OUTPUT_RATE)
    await _output_limits[loop].turn()
