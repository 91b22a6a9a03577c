"""
What a watcher of files has already announced.

No time of a file says when it arrived: a rename keeps the modification time, and ``chmod`` sets the change
time. So this cursor knows every file that is there, by two marks. Both cover the file's path, size and
modification time. One adds its inode, which ``chmod`` keeps. The other adds its change time, which a new
mount keeps. A file is new if both are unknown.
"""

from __future__ import annotations

import math
from typing import Any

from airflow_deferral_provider._contract.cursor import Arrival, Cursor, mark_of, pack, unpack

VERSION = 3
#: A file's mark is its two marks, one after the other.
_HALF = 6
#: For how long the files of a folder that is away are remembered.
AWAY_FOR = 7 * 86400.0
#: Files that have gone are forgotten in steps of this length.
_STEP = 600


#: Of one check: when it began and ended, and the marks of all the files that it found, by their folder's.
Listing = tuple[float, float, dict[str, set[bytes]]]


class FileCursor:
    """``pick`` may run in other threads at any time, so ``take`` asks again."""

    def __init__(self, lookback: float, quiet_period: float) -> None:
        self._lookback = lookback
        self._quiet_period = quiet_period
        #: As in a ``Listing``, less what is still to be announced. None until the very first check.
        self._folders: dict[str, set[bytes]] | None = None
        #: The marks by change time of files that have gone, by the step at which they are forgotten.
        self._gone: dict[int, set[bytes]] = {}
        self._known: set[bytes] = set()
        #: Since when each new file has been as it is, by its mark by inode.
        self._quiet_since: dict[bytes, float] = {}
        #: Of versions 1 and 2, until the first check: the cursor, and the marks of the folders that it knew.
        self._older: tuple[Cursor, set[bytes] | None] | None = None
        self.has_changed = False

    def restore(self, stored: dict[str, Any]) -> None:
        if stored["version"] == VERSION:
            self._folders = {name: unpack(marks, 2 * _HALF) for name, marks in stored["folders"].items()}
            self._gone = {int(step): unpack(marks, _HALF) for step, marks in stored["gone"].items()}
            self._index()
        elif stored["seen"] is not None:
            (older := Cursor(0.0, self._lookback)).restore(stored)
            self._older = older, None if stored.get("places") is None else unpack(stored["places"])

    def dump(self) -> dict[str, Any]:
        folders = {name: pack(marks) for name, marks in (self._folders or {}).items()}
        gone = {str(step): pack(marks) for step, marks in self._gone.items()}
        return {"version": VERSION, "folders": folders, "gone": gone}

    @property
    def size(self) -> int:
        return sum(map(len, [*(self._folders or {}).values(), *self._gone.values()]))

    @property
    def is_first(self) -> bool:
        return self._folders is None

    @property
    def rules(self) -> dict[str, Any]:
        return {"moved_since": self._older[0].floor} if self._older else {}

    @property
    def check_again_at(self) -> float:
        return min(self._quiet_since.values(), default=math.inf) + self._quiet_period

    def pick(self, arrival: Arrival) -> Arrival | None:
        """The arrival, if it is new."""
        if self._folders is None:
            return arrival._replace(payload=None) if self._is_new_to_older(arrival) else None
        return None if self._knows(arrival.mark) else arrival

    def take(self, picked: list[Arrival], listing: Listing, now: float) -> list[Arrival]:
        """Given the earliest of what a check has picked, in order, return what to announce, and move on."""
        began, ended, listed = listing
        if self._folders is None:
            still_new = {arrival.mark for arrival in picked}
            self._folders = {name: marks - still_new for name, marks in listed.items()}
            self._older, self.has_changed = None, True
            self._quiet_since = {mark[:_HALF]: ended for mark in still_new}
            self._index()
            return []
        new, since, self._quiet_since = [], self._quiet_since, {}
        for arrival in picked:
            if arrival.payload is None or self._knows(arrival.mark):
                continue
            if began >= since.get(by_inode := arrival.mark[:_HALF], math.inf) + self._quiet_period:
                self._known.add(by_inode)
                new.append(arrival)
            else:
                self._quiet_since[by_inode] = since.get(by_inode, ended)
        folders = {name: set(filter(self._knows, marks)) for name, marks in listed.items()}
        if folders != self._folders:
            self._remember_what_has_gone(self._folders, folders, now)
            self._folders, self.has_changed = folders, True
            self._index()
        return new

    def _knows(self, mark: bytes) -> bool:
        return mark[:_HALF] in self._known or mark[_HALF:] in self._known

    def _remember_what_has_gone(
        self, before: dict[str, set[bytes]], after: dict[str, set[bytes]], now: float
    ) -> None:
        """It may come back untouched, with its folder. A file that is moved back has a new change time."""
        there = {mark[_HALF:] for marks in after.values() for mark in marks}
        for name, marks in before.items():
            kept_for = self._lookback if name in after else max(self._lookback, AWAY_FOR)
            step = math.ceil((now + kept_for) / _STEP)
            self._gone.setdefault(step, set()).update(mark[_HALF:] for mark in marks - after.get(name, set()))
        left = ((step, marks - there) for step, marks in self._gone.items() if step * _STEP > now)
        self._gone = {step: marks for step, marks in left if marks}

    def _index(self) -> None:
        there = [mark for marks in (self._folders or {}).values() for mark in marks]
        halves = {half for mark in there for half in (mark[:_HALF], mark[_HALF:])}
        self._known = halves.union(*self._gone.values())

    def _is_new_to_older(self, arrival: Arrival) -> bool:
        if self._older is None:
            return False
        older, places = self._older
        is_in_reach = arrival.time > older.floor or (
            places is not None and mark_of(arrival.place) not in places
        )
        return is_in_reach and not older.has_seen(arrival._replace(mark=b""))
