"""
Decides which of the batches that are due is checked next, so that no wait starves another.

A batch is in the lane that its source names, such as a table's. It is *slow* if its last check was a fault or
took long. Slow and quick batches share the slots evenly, and so do the lanes within each kind. Slow ones
never get the last slot.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Hashable, Iterable
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")
K = TypeVar("K")


class Lane(NamedTuple):
    name: Hashable
    slow: bool


class Lanes(Generic[T]):
    def __init__(self) -> None:
        #: By whether they are slow. Both levels are in order of turn, and hold nothing that is empty.
        self._waiting: dict[bool, dict[Lane, deque[T]]] = {}
        #: Only lanes with a batch that has been taken and is not done.
        self._running: Counter[Lane] = Counter()

    def put(self, lane: Lane, batch: T) -> None:
        self._waiting.setdefault(lane.slow, {}).setdefault(lane, deque()).append(batch)

    def take(self, slots: int) -> tuple[Lane, T] | None:
        """The next batch, if one may start. Call :meth:`done` when it has ended."""
        total = self._running.total()
        slow = sum(count for lane, count in self._running.items() if lane.slow)
        kinds = [kind for kind in self._waiting if not kind or slow < max(slots - 1, 1)]
        if total >= slots or not kinds:
            return None
        lanes = self._waiting[kind := _least_busy(kinds, {True: slow, False: total - slow})]
        # Of one more lane than there are slots, at least one is idle.
        batch = lanes[lane := _least_busy(islice(lanes, slots + 1), self._running)].popleft()
        if not lanes[lane]:
            del lanes[lane]
        if not lanes:
            del self._waiting[kind]
        self._running[lane] += 1
        return lane, batch

    def done(self, lane: Lane) -> None:
        self._running[lane] -= 1
        if not self._running[lane]:
            del self._running[lane]
        # Its turn is over only now, so it goes behind whatever fell due meanwhile.
        _move_to_end(self._waiting, lane.slow)
        _move_to_end(self._waiting.get(lane.slow, {}), lane)


def _move_to_end(in_turn: dict[K, T], key: K) -> None:
    if key in in_turn:
        in_turn[key] = in_turn.pop(key)


def _least_busy(in_turn: Iterable[K], running: dict[K, int]) -> K:
    return min(in_turn, key=lambda key: running.get(key, 0))
