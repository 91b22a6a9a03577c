"""One timer for many blocks that have the same time limit."""

from __future__ import annotations

import asyncio
from contextvars import Context


class TimeLimit:
    """
    Makes an ``asyncio.timeout(None)`` expire, unless it is stopped in time.

    A timer for each block would cost as much as the rest of a check. The loop also keeps cancelled timers
    for long enough that they bring on full garbage collections.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        #: In the order of their deadlines.
        self._running: dict[asyncio.Timeout, float] = {}
        self._is_armed = False

    def start(self, timeout: asyncio.Timeout) -> None:
        self._running[timeout] = asyncio.get_running_loop().time() + self.seconds
        if not self._is_armed:
            self._arm()

    def stop(self, timeout: asyncio.Timeout) -> None:
        """Call it as the block ends, with no await in between."""
        self._running.pop(timeout, None)

    def _arm(self) -> None:
        self._is_armed = bool(self._running)
        if self._is_armed:
            first = next(iter(self._running.values()))
            # In its caller's context, the timer would keep that check's conditions alive.
            asyncio.get_running_loop().call_at(first, self._expire, first, context=Context())

    def _expire(self, moment: float) -> None:
        now = max(moment, asyncio.get_running_loop().time())  # a timer may fire a little early
        for timeout in [timeout for timeout, deadline in self._running.items() if deadline <= now]:
            timeout.reschedule(self._running.pop(timeout))
        self._arm()
