"""Which conditions are due when."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable
from functools import lru_cache
from typing import Any, Generic

from airflow_deferral_provider._triggerer.scheduler.subscription import OutcomeT, Subscription

MIN_INTERVAL = 0.1
#: A check that takes longer is slow.
SLOW = 1.0


class Entry(Generic[OutcomeT]):
    """A distinct condition, and the waits that share it."""

    __slots__ = (
        *("_delivered", "_interval", "condition", "dirty", "due", "faults", "fell_due", "held_until", "key"),
        *("lane", "took", "topic", "waits"),
    )

    def __init__(self, key: bytes, condition: dict[str, Any], lane: Hashable, topic: Hashable | None) -> None:
        self.key = key
        self.lane = lane
        self.topic = topic
        self.condition = condition
        #: Empty only once the entry has left its group.
        self.waits: list[Subscription[OutcomeT]] = []
        #: Its place in the schedule; None while it is queued or being checked.
        self.due: float | None = None
        #: Its last place in the schedule.
        self.fell_due = 0.0
        #: It was asked for during its check, whose answer may be older than the reason.
        self.dirty = False
        #: The source asked not to be checked before this wall-clock time.
        self.held_until = 0.0
        #: Faults in a row.
        self.faults = 0
        #: The seconds that its last check took.
        self.took: float | None = None
        #: What all waits have heard, and their interval if it is steady. Nearly every check changes neither,
        #: and visiting thousands of waits to learn that would cost more than checking their conditions.
        self._delivered: OutcomeT | None = None
        self._interval: float | None = None

    def waits_have_changed(self) -> None:
        self._delivered = self._interval = None

    def deliver(self, outcome: OutcomeT) -> None:
        if outcome is not self._delivered:
            self._delivered = outcome
            for wait in self.waits:
                wait.deliver(outcome)

    def interval(self) -> float:
        if self._interval is not None:
            return self._interval
        given = [wait.interval for wait in self.waits]
        shortest = min(each() if callable(each) else each for each in given)
        self._interval = None if any(map(callable, given)) else shortest
        return shortest

    @property
    def is_slow(self) -> bool:
        return self.faults > 0 or (self.took or 0.0) > SLOW


@lru_cache(maxsize=16)  # a batch asks the same for each of its conditions
def next_on_grid(now: float, interval: float) -> float:
    """The next multiple of the interval, so that waits which began apart are checked together."""
    step = math.floor(interval) if interval >= 1 else max(interval, MIN_INTERVAL)
    return (math.floor(now / step + 1e-6) + 1) * step


class Schedule(Generic[OutcomeT]):
    def __init__(self) -> None:
        #: An entry is in the slot that its ``due`` names, and no slot is empty.
        self._slots = defaultdict[float, dict[Entry[OutcomeT], None]](dict)

    def put(self, entry: Entry[OutcomeT], due: float) -> None:
        if entry.due is not None:
            self.remove(entry)
        entry.due = due
        self._slots[due][entry] = None

    def remove(self, entry: Entry[OutcomeT]) -> None:
        if entry.due is not None:
            slot = self._slots[entry.due]
            del slot[entry]
            if not slot:
                del self._slots[entry.due]
            entry.due = None

    def earliest(self) -> float:
        return min(self._slots, default=math.inf)

    def take(self, now: float) -> list[Entry[OutcomeT]]:
        """The entries that are due, earliest first."""
        due: list[Entry[OutcomeT]] = []
        for time in sorted(time for time in self._slots if time <= now):
            for entry in self._slots.pop(time):
                entry.due, entry.fell_due = None, time
                due.append(entry)
        return due
