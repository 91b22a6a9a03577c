"""What a watcher of objects or rows has already announced."""

from __future__ import annotations

import base64
import hashlib
import json
import math
from typing import Any, NamedTuple

from airflow_deferral_provider._contract.plain import fingerprint, readable, shrunk

VERSION = 2
#: Arrivals are kept by the minute. The floor moves in such steps too, since each move changes the condition.
_STEP = 60
_MARK_SIZE = 8


class Arrival(NamedTuple):
    #: The source's own time for it.
    time: float
    payload: Any
    #: The folder of a file, as cursors of version 2 named it.
    place: str | None = None
    #: It differs for each object, file or row, and for each version of one.
    mark: bytes = b""
    #: About how many bytes the payload has.
    size: int = 0


class Cursor:
    """
    An arrival is new if it is later than ``floor``, and is not in ``seen``.

    ``pick`` may run in other threads at any time, so ``take`` asks again.
    """

    check_again_at = math.inf

    def __init__(self, floor: float, lookback: float) -> None:
        self.floor = floor
        self._lookback = lookback
        #: The marks of arrivals, by minute. None until the very first check has shown what was there already.
        self.seen: dict[int, set[bytes]] | None = None
        self.has_changed = False

    def restore(self, stored: dict[str, Any]) -> None:
        if stored["seen"] is None:
            return
        self.floor, self.seen = stored["floor"], {}
        if stored["version"] == 1:  # it held the fingerprint of each payload, with its time
            for identity, time in stored["seen"].items():
                self.seen.setdefault(_minute(time), set()).add(mark_of(identity, float(time)))
        else:
            self.seen = {int(minute): unpack(marks) for minute, marks in stored["seen"].items()}

    def dump(self) -> dict[str, Any]:
        seen = (
            None if self.seen is None else {str(minute): pack(marks) for minute, marks in self.seen.items()}
        )
        return {"version": VERSION, "floor": self.floor, "seen": seen, "places": None}

    @property
    def size(self) -> int:
        return sum(map(len, (self.seen or {}).values()))

    @property
    def is_first(self) -> bool:
        return self.seen is None

    @property
    def rules(self) -> dict[str, Any]:
        """For the condition. At the first check, a source need list only its latest ``span`` of time."""
        return {"newer_than": self.floor, "span": self._lookback if self.is_first else None}

    def has_seen(self, arrival: Arrival) -> bool:
        return _marked(arrival).mark in (self.seen or {}).get(_minute(arrival.time), ())

    def pick(self, arrival: Arrival) -> Arrival | None:
        """The arrival with its mark, and with as much of its payload as an event takes, if it is new."""
        if arrival.time <= self.floor or self.has_seen(arrival := _marked(arrival)):
            return None
        if self.is_first:
            return arrival._replace(payload=None)
        payload = shrunk(readable(arrival.payload))
        return arrival._replace(payload=payload, size=len(json.dumps(payload)))

    def take(self, picked: list[Arrival], details: object, now: float) -> list[Arrival]:
        """Given the earliest of what a check has picked, in order, return what to announce, and move on."""
        is_first, seen, new = self.is_first, self.seen or {}, []
        self.seen = seen
        for arrival in picked:
            if arrival.time > self.floor and not self.has_seen(arrival):
                seen.setdefault(_minute(arrival.time), set()).add(arrival.mark)
                new.append(arrival)
        # By the source's own times, so its clock and zone need not agree with ours. But one date in the
        # future must not hide all that follows.
        past = [arrival.time for arrival in new if arrival.time <= now]
        past += [minute * _STEP for minute in seen if (minute + 1) * _STEP <= now]
        floor = max(past, default=-math.inf) - self._lookback
        if floor >= self.floor + (0 if is_first else _STEP) and (is_first or new):
            self.floor = floor
            self.seen = {minute: marks for minute, marks in seen.items() if minute >= _minute(floor)}
        self.has_changed |= is_first or bool(new)
        return [] if is_first else new


def _marked(arrival: Arrival) -> Arrival:
    return (
        arrival
        if arrival.mark
        else arrival._replace(mark=mark_of(fingerprint(arrival.payload), arrival.time))
    )


def _minute(time: float) -> int:
    return int(time // _STEP)


def mark_of(*identity: object) -> bytes:
    return hashlib.blake2b(ascii(identity).encode(), digest_size=_MARK_SIZE).digest()


def pack(marks: set[bytes]) -> str:
    return base64.b64encode(b"".join(marks)).decode()


def unpack(text: str, size: int = _MARK_SIZE) -> set[bytes]:
    data = base64.b64decode(text)
    return {data[start : start + size] for start in range(0, len(data), size)}
