"""Which conditions are due when."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, Generic

from airflow_deferral_provider._watcher.wait import OutcomeT, Wait

MIN_INTERVAL = 0.1
#: A check that takes longer is slow.
SLOW = 1.0


class Entry(Generic[OutcomeT]):
    """A distinct condition, and the waits that share it."""

    __slots__ = ("condition", "dirty", "due", "faults", "held_until", "key", "lane", "took", "topic", "waits")

    def __init__(self, key: str, condition: dict[str, Any], lane: Hashable, topic: Hashable | None) -> None:
        self.key = key
        self.lane = lane
        self.topic = topic
        self.condition = condition
        #: Empty only once the entry has left its group.
        self.waits: list[Wait[OutcomeT]] = []
        #: Its place in the schedule; None while it is queued or being checked.
        self.due: float | None = None
        #: It was asked for during its check, whose answer may be older than the reason.
        self.dirty = False
        #: The source asked not to be checked before this wall-clock time.
        self.held_until = 0.0
        #: Faults in a row.
        self.faults = 0
        #: The seconds that its last check took.
        self.took: float | None = None

    @property
    def is_slow(self) -> bool:
        return self.faults > 0 or (self.took or 0.0) > SLOW


def next_on_grid(now: float, interval: float) -> float:
    """The next multiple of the interval, so that waits which began apart are checked together."""
    step = math.floor(interval) if interval >= 1 else max(interval, MIN_INTERVAL)
    return (math.floor(now / step + 1e-6) + 1) * step


class Schedule(Generic[OutcomeT]):
    def __init__(self) -> None:
        #: An entry is in the slot that its ``due`` names, and no slot is empty.
        self._slots: dict[float, dict[Entry[OutcomeT], None]] = {}

    def put(self, entry: Entry[OutcomeT], due: float) -> None:
        self.remove(entry)
        entry.due = due
        self._slots.setdefault(due, {})[entry] = None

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
        due = [entry for time in [t for t in self._slots if t <= now] for entry in self._slots.pop(time)]
        for entry in due:
            entry.due = None
        return due
