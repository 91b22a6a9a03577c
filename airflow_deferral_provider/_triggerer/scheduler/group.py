"""The waits on one source and connection, and the one task that checks them."""

from __future__ import annotations

import asyncio
import hashlib
import json
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Generic

from airflow_deferral_provider._checks.time_limit import TimeLimit
from airflow_deferral_provider._contract.pace import after_faults
from airflow_deferral_provider._triggerer.scheduler.backend import Backend, Load
from airflow_deferral_provider._triggerer.scheduler.lanes import Lane, Lanes
from airflow_deferral_provider._triggerer.scheduler.schedule import Entry, Schedule, next_on_grid
from airflow_deferral_provider._triggerer.scheduler.subscription import Interval, OutcomeT, Subscription
from airflow_deferral_provider._triggerer.scheduler.topics import Topics

#: First checks are gathered for this long.
COALESCE = 0.25
#: A group outlives its last wait by this long, since the next is often close behind.
LINGER = 10.0
#: The longest sleep, which bounds how long a change of the wall clock goes unnoticed.
HEARTBEAT = 5.0
#: Notifications bring on no more batches a second than this, however many arrive.
PUSHED_BATCH_RATE = 50
#: A check that was quick and now takes this long has probably lost its connection in silence, or met a lock.
#: It starts again as a slow one.
PATIENCE = 10.0
#: After a check that took over COSTLY seconds, a notification waits for REST times as long.
COSTLY, REST = 0.5, 3


class Group(Generic[OutcomeT]):
    def __init__(
        self, backend: Backend[OutcomeT], wall_clock: Callable[[], float], on_end: Callable[[], object]
    ) -> None:
        self.backend = backend
        self._wall_clock = wall_clock
        self._on_end = on_end
        self._now = asyncio.get_running_loop().time
        #: Each entry is in exactly one place: the schedule, the lanes, or a check in flight.
        self.entries: dict[bytes, Entry[OutcomeT]] = {}
        self._schedule = Schedule[OutcomeT]()
        #: Batches that are due. One waits there only while another is being checked.
        self._lanes = Lanes[list[Entry[OutcomeT]]]()
        self._patience = TimeLimit(PATIENCE)
        self._topics = Topics(self._notify)
        #: The time of the latest round of notified checks, past or planned, and of the earliest next one.
        self._push_at = self._push_again_at = -math.inf
        self._lateness = 0.0
        self._report_at = 0.0
        #: When the main task next wakes; setting the alarm wakes it sooner.
        self._wake_at = math.inf
        self._alarm = asyncio.Event()
        self._last_left = self._now()
        self._clock_offset = wall_clock() - self._now()

    @contextmanager
    def watch(
        self, condition: dict[str, Any], interval: Interval, likely_slow: bool
    ) -> Iterator[Subscription[OutcomeT]]:
        wait: Subscription[OutcomeT] = Subscription(interval)
        entry = self._join(condition, wait, likely_slow)
        try:
            yield wait
        finally:
            self._leave(entry, wait)

    def _join(
        self, condition: dict[str, Any], wait: Subscription[OutcomeT], likely_slow: bool
    ) -> Entry[OutcomeT]:
        text = json.dumps(condition, sort_keys=True)
        key = hashlib.blake2b(text.encode(), digest_size=16).digest()
        soon = next_on_grid(self._now(), COALESCE)
        if (entry := self.entries.get(key)) is None:
            lane, topic = self.backend.lane(condition), self.backend.topic(condition)
            entry = self.entries[key] = Entry(key, condition, lane, topic)
            entry.took = PATIENCE if likely_slow else None
            self._topics.add(entry)
            self._plan(entry, soon)
        else:
            self._hasten(entry, soon)
        entry.waits.append(wait)
        entry.waits_have_changed()
        wait.hasten = partial(self._ask_again, entry)
        return entry

    def _leave(self, entry: Entry[OutcomeT], wait: Subscription[OutcomeT]) -> None:
        entry.waits.remove(wait)
        entry.waits_have_changed()
        wait.hasten = None
        if not entry.waits:
            del self.entries[entry.key]
            self._schedule.remove(entry)
            self._topics.remove(entry)
            self._last_left = self._now()

    async def run(self) -> None:
        tasks: set[asyncio.Task[None]] = set()
        listening = False
        try:
            while self.entries or self._now() < self._last_left + LINGER:
                await self._sleep()
                for task in [task for task in tasks if task.done()]:
                    tasks.remove(task)
                    task.result()
                self._follow_wall_clock()
                self._report()
                await self._queue_due()
                if self._topics and not listening:
                    listening = True
                    tasks.add(asyncio.create_task(self.backend.listen(self._topics)))
                while turn := self._lanes.take(self.backend.concurrency, self.backend.turns.share):
                    tasks.add(asyncio.create_task(self._check_in_turn(turn)))
        except BaseException as crash:
            for entry in self.entries.values():
                for wait in entry.waits:
                    wait.abandon(crash)
            if not isinstance(crash, Exception):
                raise
        finally:
            # No await comes between the decision to end and this, so no wait joins a dead group.
            self._on_end()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self.backend.close()

    async def _sleep(self) -> None:
        self._alarm.clear()
        self._wake_at = min(self._schedule.earliest(), self._now() + HEARTBEAT)
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._wake_at):
                await self._alarm.wait()

    def _follow_wall_clock(self) -> None:
        """Timers run on the monotonic clock, so those that aim at a time of day need resetting with it."""
        offset = self._wall_clock() - self._now()
        if abs(offset - self._clock_offset) > 1:
            self._clock_offset = offset
            for entry in self.entries.values():
                self._hasten(entry, self._now())
                for wait in entry.waits:
                    wait.wake()

    def _report(self) -> None:
        if self._now() >= self._report_at:
            entries = self.entries.values()
            waits, unanswered = sum(len(entry.waits) for entry in entries), sum(e.faults > 0 for e in entries)
            self.backend.report(Load(waits, unanswered, self._lateness))
            self._lateness, self._report_at = 0.0, self._now() + HEARTBEAT

    async def _queue_due(self) -> None:
        if (since := self._schedule.earliest()) > self._now():
            return
        fault = await self.backend.prepare()
        due = self._schedule.take(self._now())
        if fault is not None:
            await self._settle(due, [fault] * len(due), self._now())
            return
        batches: dict[Hashable, list[Entry[OutcomeT]]] = {}
        for entry in due:
            key = self.backend.batch_key(entry.condition)
            batches.setdefault(entry if key is None else (key, entry.is_slow), []).append(entry)
        for batch in batches.values():
            self._lanes.put(Lane(batch[0].lane, batch[0].is_slow), batch)
        if since <= self._push_at <= self._now():
            self._push_again_at = max(self._push_again_at, self._now() + len(batches) / PUSHED_BATCH_RATE)

    async def _check_in_turn(self, turn: tuple[Lane, list[Entry[OutcomeT]]] | None) -> None:
        try:
            began = self._now()
            while turn:
                lane, batch = turn
                if batch := [entry for entry in batch if entry.waits]:
                    self._lateness = max(self._lateness, self._now() - batch[0].fell_due)
                    await self._check(batch, lane)
                may_go_on = self._now() < began + self.backend.turns.length
                if not (may_go_on and (turn := self._lanes.go_on(lane))):
                    self._lanes.done(lane)
                    turn = self._lanes.take(self.backend.concurrency, self.backend.turns.share)
                    began = self._now()
        except BaseException:
            self._alarm.set()  # the main task passes the crash on to the waits
            raise

    async def _check(self, batch: list[Entry[OutcomeT]], lane: Lane) -> None:
        for entry in batch:
            entry.dirty = False
        began = self._now()
        was_quick = not lane.slow and any(entry.took is not None for entry in batch)
        try:
            async with asyncio.timeout(None) as patience:
                if was_quick and self.backend.restarts_checks:
                    self._patience.start(patience)
                try:
                    outcomes = await self.backend.check([entry.condition for entry in batch], lane)
                finally:
                    self._patience.stop(patience)
        except TimeoutError:
            if not patience.expired():
                raise
            for entry in batch:
                entry.took = PATIENCE
                if entry.waits:
                    self._plan(entry, self._now())
        else:
            await self._settle(batch, outcomes, began)

    async def _settle(self, batch: list[Entry[OutcomeT]], outcomes: Sequence[OutcomeT], began: float) -> None:
        took = self._now() - began
        for count, (entry, outcome) in enumerate(zip(batch, outcomes, strict=True), 1):
            if entry.waits:
                entry.deliver(outcome)
                entry.faults = entry.faults + 1 if outcome.is_fault else 0
                entry.took, entry.held_until = took, outcome.until or 0.0
                self._plan(entry, self._next_due(entry, began))
            if count % 500 == 0:
                await asyncio.sleep(0)

    def _next_due(self, entry: Entry[OutcomeT], began: float) -> float:
        interval = after_faults(entry.interval(), entry.faults)
        # Counted from the check's start, one that ran past a grid line does not miss a whole round.
        due = next_on_grid(self._now() if entry.faults else began, interval)
        if entry.dirty and not entry.faults:
            return min(due, self._after_notification(entry))
        return due

    def _ask_again(self, entry: Entry[OutcomeT]) -> None:
        entry.waits_have_changed()
        self._notify(entry)

    def _notify(self, entry: Entry[OutcomeT]) -> None:
        self._hasten(entry, self._after_notification(entry))

    def _after_notification(self, entry: Entry[OutcomeT]) -> float:
        """A costly check gets a rest, or a steady stream of notifications would keep it running."""
        took = 0.0 if entry.faults else entry.took or 0.0
        return self._next_push() + (REST * took if took > COSTLY else 0.0)

    def _next_push(self) -> float:
        """Soon after a lone notification; in a storm, one round after another at a fixed pace."""
        if self._push_at <= self._now():
            self._push_at = max(self._now() + 0.01, self._push_again_at)
            self._push_again_at = self._push_at + self.backend.push_gap
        return self._push_at

    def _hasten(self, entry: Entry[OutcomeT], due: float) -> None:
        if entry.due is None:
            entry.dirty = True
        elif due < entry.due:
            self._plan(entry, due)

    def _plan(self, entry: Entry[OutcomeT], due: float) -> None:
        if entry.held_until:
            due = max(due, self._now() + entry.held_until - self._wall_clock())
        self._schedule.put(entry, due)
        if due < self._wake_at:
            self._alarm.set()
