"""
Decides which of the batches that are due is checked next, so that no wait starves another.

A batch is in the lane that its source names, such as a table's. It is *slow* if its last check was a fault or
took long. Slow and quick batches share the slots evenly, and so do the lanes within each kind. Slow ones
never get the last slot.

When a whole lane turns slow at once, a wait in another lane is delayed by at most one ``request_timeout``. If
more lanes turn slow together than there are slots, the delay can be longer for one round.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Hashable
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")
K = TypeVar("K")


class Lane(NamedTuple):
    name: Hashable
    slow: bool


class Turns(NamedTuple):
    #: The share of the slots that one lane may have.
    share: float = 1.0
    #: Seconds for which a lane keeps a slot for its next batches.
    length: float = 0.0


class Lanes(Generic[T]):
    def __init__(self) -> None:
        #: By whether they are slow. Both levels are in order of turn, and hold nothing that is empty.
        self._waiting: dict[bool, dict[Lane, deque[T]]] = {}
        #: How many batches have been taken and are not done: of each lane that has any, and of each kind.
        self._running: dict[Lane, int] = {}
        self._running_of_kind = {True: 0, False: 0}

    def put(self, lane: Lane, batch: T) -> None:
        self._waiting.setdefault(lane.slow, {}).setdefault(lane, deque()).append(batch)

    def take(self, slots: int, share: float = 1.0) -> tuple[Lane, T] | None:
        """The next batch, if one may start. Call ``done`` when it has ended."""
        slow, quick = self._running_of_kind[True], self._running_of_kind[False]
        kinds = [kind for kind in self._waiting if not kind or slow < max(slots - 1, 1)]
        next_lanes = {kind: _least_busy(self._waiting[kind], self._running) for kind in kinds}
        kinds = [
            kind for kind in kinds if self._running.get(next_lanes[kind], 0) < max(int(share * slots), 1)
        ]
        if slow + quick >= slots or not kinds:
            return None
        lane = next_lanes[_least_busy(kinds, self._running_of_kind)]
        self._running[lane] = self._running.get(lane, 0) + 1
        self._running_of_kind[lane.slow] += 1
        return self.go_on(lane)

    def go_on(self, lane: Lane) -> tuple[Lane, T] | None:
        """In place of ``done``: the lane's next batch, for the same slot, if it has one."""
        if lane not in (lanes := self._waiting.get(lane.slow, {})):
            return None
        batch = lanes[lane].popleft()
        if not lanes[lane]:
            del lanes[lane]
        if not lanes:
            del self._waiting[lane.slow]
        return lane, batch

    def done(self, lane: Lane) -> None:
        self._running_of_kind[lane.slow] -= 1
        if others := self._running.pop(lane) - 1:
            self._running[lane] = others
        # Its turn is over only now, so it goes behind whatever fell due meanwhile.
        _move_to_end(self._waiting, lane.slow)
        _move_to_end(self._waiting.get(lane.slow, {}), lane)


def _move_to_end(in_turn: dict[K, T], key: K) -> None:
    if key in in_turn:
        in_turn[key] = in_turn.pop(key)


def _least_busy(in_turn: Collection[K], running: dict[K, int]) -> K:
    """The first that is idle, so that thousands of lanes cost no more than a few."""
    for key in in_turn:
        if not running.get(key):
            return key
    return min(in_turn, key=running.__getitem__)
