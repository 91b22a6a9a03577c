"""A trigger's loop: follows one condition until the contract calls for an event."""

from __future__ import annotations

import asyncio
import json
import math
import traceback
from collections.abc import AsyncIterator, Hashable
from contextlib import AbstractContextManager
from typing import Any, cast

from airflow.triggers.base import TriggerEvent

from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider._contract import events, pace, telling, trigger
from airflow_deferral_provider._contract.answer import Fault
from airflow_deferral_provider._contract.status import Update
from airflow_deferral_provider._runtime.poke import in_words
from airflow_deferral_provider._runtime.rates import turn_to_write
from airflow_deferral_provider._runtime.reports import Reports
from airflow_deferral_provider._runtime.runner import Runner
from airflow_deferral_provider._runtime.secrets import scrub
from airflow_deferral_provider._runtime.shared_source import SharedSource, look_up
from airflow_deferral_provider._runtime.surroundings import surroundings
from airflow_deferral_provider._runtime.threads import off_the_loop
from airflow_deferral_provider._watcher import Interval, Wait, Watcher
from airflow_deferral_provider.sources import Answer, Condition, LastingFault, Source

_MAX_TRACEBACK = 4000
#: Seconds after the shortest deferral by which the first triggerer has nearly always started a trigger.
_USUAL_START = 20.0


def watch(
    source: type[Source],
    condition: Condition,
    interval: Interval,
    timeout: float | None = None,
    likely_slow: bool = False,
) -> AbstractContextManager[Wait[Answer | Fault]]:
    """Have a condition checked, on the client that all with the same connection and options share."""
    conn_id, options = condition.get("conn_id"), condition.get("options") or {}
    group = _group_key(source, condition, timeout)
    return Watcher.current().watch(
        group, lambda: SharedSource(source, conn_id, options, timeout), condition, interval, likely_slow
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

    __slots__ = ("_clock", "_has_taken_over", "_known", "_owner", "_reports")

    def __init__(self, owner: Any) -> None:
        #: The ``ConditionTrigger``.
        self._owner = owner
        self._clock = surroundings.get().clock
        #: If so, an earlier triggerer may have recorded what no longer holds.
        self._has_taken_over = self._clock.time() > owner.plan.not_before + _USUAL_START
        self._reports: Reports | None = None
        #: What was last reported. None while that is what the worker knew.
        self._known: Update | None = None

    async def run(self) -> AsyncIterator[TriggerEvent]:
        owner = self._owner
        try:
            source = await self._get_ready()
            in_trouble = owner.plan.tolerate_faults  # its last trigger may have had no answer
            interval = owner.plan.poke_interval if owner.plan.backoff_since is None else self._interval
            with watch(source, owner.condition, interval, owner.request_timeout, in_trouble) as wait:
                stored = events.dump(await self._follow(source, wait), masked)
        except Exception as crash:
            stored = events.dump(_recheck_after(crash), masked)
        finally:
            if self._reports:
                self._reports.close()
        if self._reports:
            await self._reports.flush()
        await self._idle_until(owner.plan.not_before)
        await turn_to_write()
        yield TriggerEvent(stored)

    async def _get_ready(self) -> type[Source]:
        owner = self._owner
        source: type[Source] = await owner.find_source()
        await self._idle_until(min(owner.plan.check_after, owner.plan.recheck_at or math.inf))
        # A trigger must never answer from an older connection than its worker used.
        if owner.digest and (shared := self._shared(source)):
            await shared.catch_up(owner.digest)
        return source

    def _shared(self, source: type[Source]) -> SharedSource | None:
        key = _group_key(source, self._owner.condition, self._owner.request_timeout)
        group = Watcher.current().groups.get(key)
        return cast(SharedSource, group.backend) if group else None

    async def _follow(
        self, source: type[Source], wait: Wait[Answer | Fault]
    ) -> events.Found | events.Recheck:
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
                if notices:
                    self._report().log(notices)
                if event:
                    return event
                self._report_a_change(source, state, outcome)
        return trigger.recheck(state)

    def _report_a_change(
        self, source: type[Source], state: trigger.WatchState, outcome: Answer | Fault
    ) -> None:
        plan, now = self._owner.plan, self._clock.time()
        follows, *of_the_worker = (self._owner.told or "0").split()
        known = self._known or Update(float(follows), outage_since=plan.outage_since)
        news, line = known._replace(outage_since=state.outage_since), None
        if isinstance(outcome, Answer):
            answer, shared = trigger.why_not_yet(plan, state, outcome, now), self._shared(source)
            words = in_words(answer._replace(note=scrub(answer.note, shared.connection if shared else None)))
            own = None if telling.digest(words) in of_the_worker else words
            if own != known.answer:
                news, line = news._replace(answer=own, answered_at=now), telling.not_yet(words)
        if news != known or (known.follows and self._has_taken_over and not self._known):
            self._known = news._replace(error=outcome.message if isinstance(outcome, Fault) else None)
            # A worker of 0.1.0 did not say what it knew, so the first answer may be no change.
            if known.follows or known.answer is not None:
                self._report().change(self._known, line)

    def _report(self) -> Reports:
        self._reports = self._reports or Reports(self._owner)
        return self._reports

    def _interval(self) -> float:
        return trigger.interval(self._owner.plan, self._clock.time())

    async def _idle_until(self, moment: float) -> None:
        if seconds := self._clock.idle_until(moment):
            await asyncio.sleep(seconds)


def _recheck_after(crash: Exception) -> events.Recheck:
    lines = scrub("".join(traceback.format_exception(crash)), None)[-_MAX_TRACEBACK:]
    return events.Recheck(scrub(f"{type(crash).__name__}: {crash}", None), traceback=lines)


async def cancel_work(source: type[Source], request: Condition, timeout: float | None) -> None:
    """Send a sensor's ``cancel_request`` from the triggerer. Raises unless it is accepted."""
    here, options = surroundings.get(), request.get("options") or {}
    connection = await look_up(request.get("conn_id"))
    settings = await off_the_loop(here.settings, timeout)
    answer = await Runner(source, connection, options, settings, here.clock).send_once(request)
    if answer.state != "found":
        raise LastingFault(answer.note)
