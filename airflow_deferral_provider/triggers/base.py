from __future__ import annotations

import asyncio
import math
import pkgutil
import time
from collections.abc import AsyncIterator
from typing import Any, ClassVar

from airflow.triggers.base import BaseTrigger, TriggerEvent

from airflow_deferral_provider import _pace
from airflow_deferral_provider._secrets import scrub
from airflow_deferral_provider._watcher import Wait
from airflow_deferral_provider.sources._answer import Answer, Condition, Fault
from airflow_deferral_provider.sources._base import Source
from airflow_deferral_provider.triggers import _events
from airflow_deferral_provider.triggers._loop import turn_to_write, watch
from airflow_deferral_provider.triggers._verdict import Verdict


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
    :param check_after: the source has asked not to be checked before then.
    :param quiet_period: seconds for which what is found must stay unchanged.
    :param seen: the fingerprint of what a worker last found, and since when.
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
        check_after: float = 0.0,
        quiet_period: float = 0.0,
        seen: list[Any] | None = None,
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
        self.check_after = check_after
        self.quiet_period = quiet_period
        self.seen = seen

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {name: getattr(self, name) for name in ConditionTrigger.__init__.__kwdefaults__ or ()}
        return _events.classpath(self), {"condition": self.condition, **arguments}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        try:
            await _sleep_until(min(self.check_after, self.recheck_at or math.inf))
            with watch(await self._source_class(), self.condition, self._interval) as wait:
                event = await self._follow(wait)
        except Exception as crash:
            event = _events.recheck(scrub(f"{type(crash).__name__}: {crash}", None), None)
        await _sleep_until(self.not_before)
        await turn_to_write()
        yield TriggerEvent(event)

    async def _source_class(self) -> type[Source]:
        return self.source

    def _interval(self) -> float:
        if self.backoff_since is None:
            return self.poke_interval
        return _pace.backed_off(self.poke_interval, time.time() - self.backoff_since, self.max_wait)

    async def _follow(self, wait: Wait[Answer | Fault]) -> dict[str, Any]:
        verdict, asked_at = Verdict(self), 0.0
        while (now := time.time()) < verdict.wake_at:
            quiet_at = verdict.quiet.ends_at
            if asked_at < quiet_at <= now:  # it takes one more check to know that nothing has changed
                asked_at = now
                wait.ask_again()
            outcome = await wait.change(min(verdict.wake_at, quiet_at if quiet_at > now else math.inf) - now)
            if outcome is None:
                continue
            outage_since = verdict.outage_since
            event = verdict.take(outcome)
            if verdict.outage_since != outage_since:
                await turn_to_write()
                if isinstance(outcome, Fault):
                    self.log.warning("The source gives no answer; still trying: %s", outcome.message)
                else:
                    self.log.info("The source answers again after %.0f s.", time.time() - (outage_since or 0))
            if event:
                return event
        return verdict.recheck()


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


async def _sleep_until(moment: float) -> None:
    if (left := moment - time.time()) > 0:
        await asyncio.sleep(left)
