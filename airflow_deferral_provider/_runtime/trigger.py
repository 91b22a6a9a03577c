"""A trigger's loop: follows one condition until the contract calls for an event."""

from __future__ import annotations

import asyncio
import json
import math
import traceback
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any, cast

from airflow.triggers.base import TriggerEvent

from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider._contract import events, pace, trigger
from airflow_deferral_provider._contract.answer import Fault
from airflow_deferral_provider._contract.records import Notice
from airflow_deferral_provider._runtime.rates import turn_to_write
from airflow_deferral_provider._runtime.runner import Runner
from airflow_deferral_provider._runtime.secrets import scrub
from airflow_deferral_provider._runtime.shared_source import SharedSource, look_up
from airflow_deferral_provider._runtime.surroundings import surroundings
from airflow_deferral_provider._runtime.threads import off_the_loop
from airflow_deferral_provider._watcher import Wait, Watcher
from airflow_deferral_provider.sources import Answer, Condition, LastingFault, Source

_MAX_TRACEBACK = 4000


def watch(
    source: type[Source], condition: Condition, interval: Callable[[], float], timeout: float | None = None
) -> AbstractContextManager[Wait[Answer | Fault]]:
    """Have a condition checked, on the client that all with the same connection and options share."""
    conn_id, options = condition.get("conn_id"), condition.get("options") or {}
    group = _group_key(source, condition, timeout)
    return Watcher.current().watch(
        group, lambda: SharedSource(source, conn_id, options, timeout), condition, interval
    )


def _group_key(source: type[Source], condition: Condition, timeout: float | None) -> Hashable:
    return (
        id(source),
        condition.get("conn_id"),
        json.dumps(condition.get("options") or {}, sort_keys=True),
        timeout,
    )


class TriggerLoop:
    """There is one for each wait, so it is kept small. Lines go to ``owner.log``, made only if it is used."""

    __slots__ = ("_clock", "_owner")

    def __init__(self, owner: Any) -> None:
        #: The ``ConditionTrigger``.
        self._owner = owner
        self._clock = surroundings.get().clock

    async def run(self) -> AsyncIterator[TriggerEvent]:
        owner = self._owner
        try:
            source = await self._get_ready()
            with watch(source, owner.condition, self._interval, owner.request_timeout) as wait:
                stored = events.dump(await self._follow(wait), masked)
        except Exception as crash:
            stored = events.dump(_recheck_after(crash), masked)
        await self._idle_until(owner.plan.not_before)
        await turn_to_write()
        yield TriggerEvent(stored)

    async def _get_ready(self) -> type[Source]:
        owner = self._owner
        source: type[Source] = await owner.find_source()
        await self._idle_until(min(owner.plan.check_after, owner.plan.recheck_at or math.inf))
        # A trigger must never answer from an older connection than its worker used.
        group = Watcher.current().groups.get(_group_key(source, owner.condition, owner.request_timeout))
        if group and owner.digest:
            await cast(SharedSource, group.backend).catch_up(owner.digest)
        return source

    async def _follow(self, wait: Wait[Answer | Fault]) -> events.Found | events.Recheck:
        plan, clock = self._owner.plan, self._clock
        state = trigger.start(plan, clock.time())
        asked_at, is_asking = 0.0, True
        while (now := clock.time()) < (wake_at := trigger.wake_at(plan, state)):
            quiet_at = pace.quiet_at(state.seen, plan.quiet_period)
            if quiet_at > now:
                wake_at = min(wake_at, quiet_at)
            elif asked_at < quiet_at:  # it takes one more check to know that nothing has changed
                asked_at, is_asking = now, True
                wait.ask_again()
            if outcome := await wait.change(wake_at - now if is_asking else clock.idle_until(wake_at)):
                is_asking = False
                state, event, notices = trigger.after_check(plan, state, outcome, clock.time())
                await write(notices, self._owner)
                if event:
                    return event
        return trigger.recheck(state)

    def _interval(self) -> float:
        return trigger.interval(self._owner.plan, self._clock.time())

    async def _idle_until(self, moment: float) -> None:
        if seconds := self._clock.idle_until(moment):
            await asyncio.sleep(seconds)


def _recheck_after(crash: Exception) -> events.Recheck:
    lines = scrub("".join(traceback.format_exception(crash)), None)[-_MAX_TRACEBACK:]
    return events.Recheck(scrub(f"{type(crash).__name__}: {crash}", None), traceback=lines)


async def write(notices: list[Notice], owner: Any) -> None:
    for level, text in notices:
        await turn_to_write()
        getattr(owner.log, level)("%s", text)


async def cancel_work(source: type[Source], request: Condition, timeout: float | None) -> None:
    """Send a sensor's ``cancel_request`` from the triggerer. Raises unless it is accepted."""
    here, options = surroundings.get(), request.get("options") or {}
    connection = await look_up(request.get("conn_id"))
    settings = await off_the_loop(here.settings, timeout)
    answer = await Runner(source, connection, options, settings, here.clock).send_once(request)
    if answer.state != "found":
        raise LastingFault(answer.note)
