"""What a source listens for. A notification only makes a check due, so a lost one costs nothing but time."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from airflow_deferral_provider._triggerer.scheduler.schedule import Entry

#: Waits come and go in bursts, and a listener takes each burst in one step.
_SETTLE = 0.1


class Changes(asyncio.Event):
    """Set when topics have come or gone."""

    async def within(self, timeout: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self.wait()
        if not self.is_set():
            return False
        await asyncio.sleep(_SETTLE)
        self.clear()
        return True


class Topics:
    def __init__(self, make_due: Callable[[Entry[Any]], None]) -> None:
        self._make_due = make_due
        #: No topic is without an entry.
        self._entries: dict[Hashable, set[Entry[Any]]] = {}
        self._followers: set[Changes] = set()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def current(self) -> set[Any]:
        return set(self._entries)

    def notify(self, topic: Hashable) -> None:
        """Something may have happened. Also call it on subscribing, for whatever happened just before."""
        for entry in self._entries.get(topic, ()):
            self._make_due(entry)

    @contextmanager
    def follow(self) -> Iterator[Changes]:
        self._followers.add(changes := Changes())
        try:
            yield changes
        finally:
            self._followers.remove(changes)

    def add(self, entry: Entry[Any]) -> None:
        if entry.topic is not None:
            self._entries.setdefault(entry.topic, set()).add(entry)
            self._changed()

    def remove(self, entry: Entry[Any]) -> None:
        if entry.topic is not None:
            self._entries[entry.topic].remove(entry)
            if not self._entries[entry.topic]:
                del self._entries[entry.topic]
                self._changed()

    def _changed(self) -> None:
        for changes in self._followers:
            changes.set()
