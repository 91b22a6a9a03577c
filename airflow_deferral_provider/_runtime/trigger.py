"""A trigger's loop: follows one condition until the contract calls for an event."""

from __future__ import annotations

import asyncio
import itertools
import json
import math
import traceback
from collections.abc import AsyncIterator, Hashable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, cast

from airflow.triggers.base import TriggerEvent

from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider._contract import events, pace, telling, trigger
from airflow_deferral_provider._contract.answer import Fault
from airflow_deferral_provider._contract.status import Update
from airflow_deferral_provider._runtime import effects
from airflow_deferral_provider._runtime.poke import in_words
from airflow_deferral_provider._runtime.rates import turn_to_write
from airflow_deferral_provider._runtime.reports import Reports
from airflow_deferral_provider._runtime.runner import Runner
from airflow_deferral_provider._runtime.secrets import DIGEST_KEY, digest_of, scrub
from airflow_deferral_provider._runtime.shared_source import OTHER_CONNECTION, SharedSource, look_up
from airflow_deferral_provider._runtime.surroundings import surroundings
from airflow_deferral_provider._runtime.threads import off_the_loop
from airflow_deferral_provider._watcher import Interval, Wait, Watcher
from airflow_deferral_provider.sources import Answer, Condition, LastingFault, Source

_MAX_TRACEBACK = 4000
_WAIT_IDS = itertools.count()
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

    __slots__ = ("_clock", "_has_taken_over", "_known", "_owner", "_reports", "_wait_id")

    def __init__(self, owner: Any) -> None:
        #: The ``ConditionTrigger``.
        self._owner = owner
        self._clock = surroundings.get().clock
        #: If so, an earlier triggerer may have recorded what no longer holds.
        self._has_taken_over = self._clock.time() > owner.plan.not_before + _USUAL_START
        self._reports: Reports | None = None
        #: What was last reported. None while that is what the worker knew.
        self._known: Update | None = None
        self._wait_id = next(_WAIT_IDS)

    async def run(self) -> AsyncIterator[TriggerEvent]:
        owner = self._owner
        try:
            source = await self._get_ready()
            with self._watch(source) as wait:
                event = await self._follow(source, wait)
            if owner.plan.effect_key and isinstance(event, events.Found):
                stored = await off_the_loop(effects.seal, event, owner.plan.effect_key)
            else:
                stored = events.dump(event, masked)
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

    def _watch(self, source: type[Source]) -> AbstractContextManager[Wait[Answer | Fault]]:
        owner, plan = self._owner, self._owner.plan
        in_trouble = plan.tolerate_faults  # its last trigger may have had no answer
        interval = plan.poke_interval if plan.backoff_since is None else self._interval
        if not plan.effect_key:
            return watch(source, owner.condition, interval, owner.request_timeout, in_trouble)
        client = source, owner.condition.get("conn_id"), owner.condition.get("options") or {}
        make = partial(effects.SourceOfEffects, *client, owner.request_timeout, workers_digest=owner.digest)
        its_own = {**owner.condition, effects.WAIT_KEY: self._wait_id}
        return Watcher.current().watch(self._group_key(source), make, its_own, interval, in_trouble)

    def _group_key(self, source: type[Source]) -> Hashable:
        key = _group_key(source, self._owner.condition, self._owner.request_timeout)
        return (key, self._owner.digest) if self._owner.plan.effect_key else key

    def _shared(self, source: type[Source]) -> SharedSource | None:
        group = Watcher.current().groups.get(self._group_key(source))
        return cast(SharedSource, group.backend) if group else None

    async def _follow(self, source: type[Source], wait: Wait[Answer | Fault]) -> events.TriggersEvent:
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
                state, event = self._take(source, state, outcome)
                if event:
                    return event
        if isinstance(shared := self._shared(source), effects.SourceOfEffects):
            await shared.let_check_end(self._wait_id)  # or what it has claimed would be lost
        for outcome in wait.unheard():
            state, event = self._take(source, state, outcome)
            if event:
                return event
        return trigger.recheck(state)

    def _take(
        self, source: type[Source], state: trigger.WatchState, outcome: Answer | Fault
    ) -> tuple[trigger.WatchState, events.TriggersEvent | None]:
        owner, shared = self._owner, self._shared(source)
        if isinstance(outcome, Answer) and shared:
            if owner.digest not in (None, shared.digest):
                outcome = OTHER_CONNECTION
            elif (note := scrub(outcome.note, shared.connection)) != outcome.note:
                outcome = outcome._replace(note=note)
        state, event, notices = trigger.after_check(owner.plan, state, outcome, self._clock.time())
        if notices:
            self._report().log(notices)
        if not event:
            self._report_a_change(state, outcome)
        return state, event

    def _report_a_change(self, state: trigger.WatchState, outcome: Answer | Fault) -> None:
        plan, now = self._owner.plan, self._clock.time()
        follows, *of_the_worker = (self._owner.told or "0").split()
        known = self._known or Update(float(follows), outage_since=plan.outage_since)
        news, line = known._replace(outage_since=state.outage_since), None
        if isinstance(outcome, Answer):
            words = in_words(trigger.why_not_yet(plan, state, outcome, now))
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
    if request.get(DIGEST_KEY) not in (None, digest_of(connection)):  # there, the id is another job's
        raise LastingFault(OTHER_CONNECTION.message)
    settings = await off_the_loop(here.settings, timeout)
    answer = await Runner(source, connection, options, settings, here.clock).send_once(request)
    if answer.state != "found":
        raise LastingFault(answer.note)
