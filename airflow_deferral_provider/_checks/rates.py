"""Keeps requests, log lines and events to a rate."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Hashable
from weakref import WeakKeyDictionary

from cachetools import TTLCache

#: Events, and the log lines that go with them, per second. A flood can deadlock the Airflow 3 triggerer.
_OUTPUT_RATE = 400.0
_FULL_RECOVERY = 300.0


class RateLimit:
    """Gives out turns at a steady rate, in bursts of up to a tenth of a second's worth."""

    _BURST = 0.1
    _RECOVERY = 10.0  # seconds in which a lowered rate doubles again

    def __init__(self, per_second: float) -> None:
        self._ceiling = self._lowered_to = per_second
        self._lowered_at = self._next_turn = -math.inf

    def _rate(self, now: float) -> float:
        return min(
            self._ceiling, self._lowered_to * 2.0 ** min((now - self._lowered_at) / self._RECOVERY, 32)
        )

    async def turn(self) -> None:
        now = asyncio.get_running_loop().time()
        turn = max(self._next_turn, now - self._BURST)
        self._next_turn = turn + 1 / self._rate(now)
        if turn > now:
            # Waking the loop for each turn would cost more than a request does.
            await asyncio.sleep(math.ceil(turn / self._BURST) * self._BURST - now)

    def slow_down(self) -> None:
        """Halve the rate, at most four times a second: requests in flight all bring the same news."""
        now = asyncio.get_running_loop().time()
        if now - self._lowered_at >= 0.25:
            self._lowered_to, self._lowered_at = max(self._rate(now) / 2, min(self._ceiling, 1.0)), now


class Throttles:
    """A lowered rate for each lane that its server has throttled. The other lanes keep their pace."""

    def __init__(self, per_second: float) -> None:
        self._ceiling = per_second
        #: A lane is forgotten once its rate has had the time to recover.
        self._limits: TTLCache[Hashable, RateLimit] = TTLCache(math.inf, _FULL_RECOVERY)

    async def turn(self, lane: Hashable) -> None:
        if limit := self._limits.get(lane):
            await limit.turn()

    def slow_down(self, lane: Hashable) -> None:
        self._limits[lane] = limit = self._limits.get(lane) or RateLimit(self._ceiling)
        limit.slow_down()


_output_limits: WeakKeyDictionary[asyncio.AbstractEventLoop, RateLimit] = WeakKeyDictionary()


async def turn_to_write() -> None:
    loop = asyncio.get_running_loop()
    if loop not in _output_limits:
        _output_limits[loop] = RateLimit(_OUTPUT_RATE)
    await _output_limits[loop].turn()
