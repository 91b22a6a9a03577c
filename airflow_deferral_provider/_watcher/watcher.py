"""The way in: puts each wait in its group."""

from __future__ import annotations

import asyncio
import contextvars
import time
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any
from weakref import WeakKeyDictionary

from airflow_deferral_provider._watcher.backend import Backend
from airflow_deferral_provider._watcher.group import Group
from airflow_deferral_provider._watcher.wait import Interval, OutcomeT, Wait


class Watcher:
    def __init__(self, wall_clock: Callable[[], float] = lambda: time.time()) -> None:
        self._wall_clock = wall_clock
        #: Only groups that still take waits.
        self.groups: dict[Hashable, Group[Any]] = {}
        #: The loop keeps only weak references to its tasks.
        self._tasks: set[asyncio.Task[None]] = set()

    @staticmethod
    def current() -> Watcher:
        """The running loop's watcher."""
        loop = asyncio.get_running_loop()
        if loop not in _watchers:
            _watchers[loop] = Watcher()
        return _watchers[loop]

    def watch(
        self,
        group_key: Hashable,
        make_backend: Callable[[], Backend[OutcomeT]],
        condition: dict[str, Any],
        interval: Interval,
        likely_slow: bool = False,
    ) -> AbstractContextManager[Wait[OutcomeT]]:
        """Have a condition checked at least once in each interval while the block runs."""
        group = self.groups.get(group_key) or self._start(group_key, make_backend())
        return group.watch(condition, interval, likely_slow)

    def _start(self, key: Hashable, backend: Backend[OutcomeT]) -> Group[OutcomeT]:
        group = self.groups[key] = Group(backend, self._wall_clock, on_end=lambda: self.groups.pop(key))
        # In the trigger's own context, the group's log lines would land in that one task's log.
        task = asyncio.create_task(group.run(), name="deferral-group", context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return group


_watchers: WeakKeyDictionary[asyncio.AbstractEventLoop, Watcher] = WeakKeyDictionary()
