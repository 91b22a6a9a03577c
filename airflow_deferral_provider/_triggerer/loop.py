"""A trigger's loop: follows one condition until the contract calls for an event."""

from __future__ import annotations

import asyncio
import itertools
import traceback
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, cast

from airflow.triggers.base import TriggerEvent

from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider._checks import sealing
from airflow_deferral_provider._checks.environment import environment
from airflow_deferral_provider._checks.rates import turn_to_write
from airflow_deferral_provider._checks.secrets import scrub
from airflow_deferral_provider._checks.threads import off_the_loop
from airflow_deferral_provider._contract import events, pace, reporting, trigger
from airflow_deferral_provider._contract.answer import Fault
from airflow_deferral_provider._contract.status import Status
from airflow_deferral_provider._status.words import words_of
from airflow_deferral_provider._triggerer import effects, last_word
from airflow_deferral_provider._triggerer.owner import Owner
from airflow_deferral_provider._triggerer.reports import Reports
from airflow_deferral_provider._triggerer.scheduler import Scheduler, Subscription
from airflow_deferral_provider._triggerer.shared_source import OTHER_CONNECTION, SharedSource, client_key
from airflow_deferral_provider.sources import Answer, Source

_MAX_TRACEBACK = 4000
_WAIT_IDS = itertools.count()


class TriggerLoop:
    """There is one for each wait, so it is kept small. Lines go to ``owner.log``, made only if it is used."""

    __slots__ = ("_clock", "_is_unwanted", "_last_record", "_owner", "_reports", "_wait", "_wait_id")

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._clock = environment.get().clock
        self._reports: Reports | None = None
        self._last_record: Status | None = None
        self._wait: Subscription[Answer | Fault] | None = None
        self._wait_id = next(_WAIT_IDS)
        #: Airflow has cancelled the trigger, and only a check in flight is still seen to its end.
        self._is_unwanted = False

    async def run(self) -> AsyncIterator[TriggerEvent]:
        owner = self._owner
        try:
            if (key := owner.plan.last_word_key) and owner.task_instance:
                stored = await last_word.keeping(
                    self._stored_event(), self._wind_up, owner.task_instance, key
                )
            else:
                stored = await self._stored_event()
        finally:
            if self._reports:
                self._reports.close()
        if self._reports:
            await self._reports.flush()
        await self._idle_until(owner.plan.not_before)
        await turn_to_write()
        yield TriggerEvent(stored)

    async def _stored_event(self) -> dict[str, Any]:
        plan = self._owner.plan
        try:
            source = await self._get_ready()
            with self._watch(source) as self._wait:
                event = await self._follow(source, self._wait)
            if plan.trust == "final" and isinstance(event, events.Found):
                return await off_the_loop(sealing.seal, event, plan.effect_key)
            return events.dump(event, masked)
        except Exception as crash:
            return events.dump(_recheck_after(crash), masked)

    def _wind_up(self) -> bool:
        self._is_unwanted = True
        if self._wait:
            self._wait.wake()
        return self._wait is not None

    async def _get_ready(self) -> type[Source]:
        owner = self._owner
        source: type[Source] = await owner.find_source()
        await self._idle_until(min(owner.plan.check_after, owner.plan.recheck_at))
        # A trigger must never answer from an older connection than its worker used.
        if owner.connection_digest and (shared := self._shared(source)):
            await shared.catch_up(owner.connection_digest)
        return source

    def _watch(self, source: type[Source]) -> AbstractContextManager[Subscription[Answer | Fault]]:
        owner, plan = self._owner, self._owner.plan
        in_trouble = plan.tolerate_faults  # its last trigger may have had no answer
        interval = plan.poke_interval if plan.backoff_since is None else self._interval
        condition, client = owner.condition, (source, owner.condition, owner.request_timeout)
        make: Callable[[], SharedSource] = partial(SharedSource, *client)
        if plan.checks_once:
            condition = {**condition, effects.WAIT_KEY: self._wait_id, effects.LEAVE_KEY: plan.recheck_at}
            make = partial(effects.SourceOfEffects, *client, workers_digest=owner.connection_digest)
        return Scheduler.current().watch(self._group_key(source), make, condition, interval, in_trouble)

    def _group_key(self, source: type[Source]) -> Hashable:
        owner = self._owner
        key = client_key(source, owner.condition, owner.request_timeout)
        return (key, owner.connection_digest) if owner.plan.checks_once else key

    def _shared(self, source: type[Source]) -> SharedSource | None:
        group = Scheduler.current().groups.get(self._group_key(source))
        return cast(SharedSource, group.backend) if group else None

    async def _follow(self, source: type[Source], wait: Subscription[Answer | Fault]) -> events.TriggersEvent:
        plan, clock = self._owner.plan, self._clock
        state = trigger.start(plan, clock.time())
        asked_at, is_asking = 0.0, True
        while (now := clock.time()) < (wake_at := trigger.wake_at(plan, state)) and not self._is_unwanted:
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
            if owner.connection_digest not in (None, shared.digest):
                outcome = OTHER_CONNECTION
            elif (note := scrub(outcome.note, shared.connection)) != outcome.note:
                outcome = outcome._replace(note=note)
        state, event, notices = trigger.after_check(owner.plan, state, outcome, self._clock.time())
        if self._is_unwanted:  # its log is closed
            return state, event
        if notices:
            self._report().log(notices)
        if not event:
            self._report_a_change(state, outcome)
        return state, event

    def _report_a_change(self, state: trigger.WatchState, outcome: Answer | Fault) -> None:
        plan, now = self._owner.plan, self._clock.time()
        said = (
            outcome
            if isinstance(outcome, Fault)
            else words_of(trigger.why_not_yet(plan, state, outcome, now))
        )
        record, line = reporting.after_check(plan, self._last_record, said, state.outage_since, now)
        if record:
            self._last_record = record
            self._report().change(record, line)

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
