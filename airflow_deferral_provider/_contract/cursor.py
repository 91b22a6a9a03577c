"""What an asset watcher has already announced."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from airflow_deferral_provider._contract.plain import fingerprint

VERSION = 2
#: Arrivals are kept by the minute. The floor moves in such steps too, since each move changes the condition.
_STEP = 60
_MARK_SIZE = 8


class Arrival(NamedTuple):
    #: The source's own time for it.
    time: float
    payload: dict[str, Any] | None
    #: Where it lies, if a whole folder can arrive with old times in it.
    place: str | None = None
    #: Set by the cursor. It differs for each object or row, and for each version of one.
    mark: bytes = b""


class Cursor:
    """
    An arrival is new if it is not in ``seen``, and is either later than ``floor`` or in an unknown place.

    ``pick`` may run in other threads at any time, so ``take`` asks again.
    """

    def __init__(self, floor: float) -> None:
        self.floor = floor
        #: The marks of arrivals, by minute. None until the very first check has shown what was there already.
        self.seen: dict[int, set[bytes]] | None = None
        #: The marks of places. None until a check has shown them all.
        self.places: set[bytes] | None = None
        self.has_changed = False

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Cursor:
        cursor = cls(stored["floor"])
        if stored["seen"] is None:
            return cursor
        if stored["version"] == 1:  # it held the fingerprint of each payload, with its time
            cursor.seen = {}
            for identity, time in stored["seen"].items():
                cursor.seen.setdefault(_minute(time), set()).add(_mark(identity, float(time)))
            return cursor
        cursor.seen = {int(minute): _unpack(marks) for minute, marks in stored["seen"].items()}
        cursor.places = None if stored["places"] is None else _unpack(stored["places"])
        return cursor

    def dump(self) -> dict[str, Any]:
        seen = (
            None if self.seen is None else {str(minute): _pack(marks) for minute, marks in self.seen.items()}
        )
        places = None if self.places is None else _pack(self.places)
        return {"version": VERSION, "floor": self.floor, "seen": seen, "places": places}

    @property
    def size(self) -> int:
        return sum(map(len, (self.seen or {}).values())) + len(self.places or ())

    def pick(self, arrival: Arrival) -> Arrival | None:
        """The arrival with its mark, if it is new."""
        if not self._is_in_reach(arrival):
            return None
        mark = arrival.mark or _mark(fingerprint(arrival.payload), arrival.time)
        if self.seen is None:
            return Arrival(arrival.time, None, None, mark)
        return None if mark in self.seen.get(_minute(arrival.time), ()) else arrival._replace(mark=mark)

    def _is_in_reach(self, arrival: Arrival) -> bool:
        if arrival.time > self.floor:
            return True
        return (
            arrival.place is not None and self.places is not None and _mark(arrival.place) not in self.places
        )

    def take(
        self, picked: list[Arrival], places: Iterable[str] | None, is_all: bool, now: float, lookback: float
    ) -> list[Arrival]:
        """
        Given the earliest of what a check has picked, in order, return what to announce, and move on.

        :param places: all that the check came by.
        :param is_all: False if the check picked more than these.
        """
        is_first, seen, new = self.seen is None, self.seen or {}, []
        self.seen = seen
        for arrival in picked:
            if self.pick(arrival):
                seen.setdefault(_minute(arrival.time), set()).add(arrival.mark)
                new.append(arrival)
        # By the source's newest time, so its clock need not agree with ours; but one date in the future
        # must not hide all that follows.
        floor = min(new[-1].time, now) - lookback if new else self.floor
        if has_moved := floor >= self.floor + _STEP:
            self.floor = floor
        known, present = self.places, set(map(_mark, places or ()))
        if is_all:
            # A place is not forgotten as soon as it is missed, since a mount may be away for a while.
            self.places = present if has_moved else present | (known or set())
        # Until a place is known, only their marks keep its old files from being new again.
        if self.places is None or present <= self.places:
            self.seen = {minute: marks for minute, marks in seen.items() if minute >= _minute(self.floor)}
        self.has_changed |= is_first or bool(new) or self.places != known
        return [] if is_first else new


def _minute(time: float) -> int:
    return int(time // _STEP)


def _mark(*identity: object) -> bytes:
    return hashlib.blake2b(ascii(identity).encode(), digest_size=_MARK_SIZE).digest()


def _pack(marks: set[bytes]) -> str:
    return base64.b64encode(b"".join(marks)).decode()


def _unpack(text: str) -> set[bytes]:
    data = base64.b64decode(text)
    return {data[start : start + _MARK_SIZE] for start in range(0, len(data), _MARK_SIZE)}
