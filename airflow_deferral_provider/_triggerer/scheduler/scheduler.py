"""The way in: puts each wait in its group."""

from __future__ import annotations

import asyncio
import contextvars
import time
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any
from weakref import WeakKeyDictionary

from airflow_deferral_provider._triggerer.scheduler.backend import Backend
from airflow_deferral_provider._triggerer.scheduler.group import Group
from airflow_deferral_provider._triggerer.scheduler.subscription import Interval, OutcomeT, Subscription


class Scheduler:
    def __init__(self, wall_clock: Callable[[], float] = lambda: time.time()) -> None:
        self._wall_clock = wall_clock
        #: Only groups that still take waits.
        self.groups: dict[Hashable, Group[Any]] = {}
        #: The loop keeps only weak references to its tasks.
        self._tasks: set[asyncio.Task[None]] = set()

    @staticmethod
    def current() -> Scheduler:
        """The running loop's scheduler."""
        loop = asyncio.get_running_loop()
        if loop not in _schedulers:
            _schedulers[loop] = Scheduler()
        return _schedulers[loop]

    def watch(
        self,
        group_key: Hashable,
        make_backend: Callable[[], Backend[OutcomeT]],
        condition: dict[str, Any],
        interval: Interval,
        likely_slow: bool = False,
    ) -> AbstractContextManager[Subscription[OutcomeT]]:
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


_schedulers: WeakKeyDictionary[asyncio.AbstractEventLoop, Scheduler] = WeakKeyDictionary()
