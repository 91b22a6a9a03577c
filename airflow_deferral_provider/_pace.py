"""How long to leave between checks. Workers and the triggerer share these rules."""

from __future__ import annotations

import asyncio
import math

#: A worker rechecks this often when no trigger can watch, unless ``poke_interval`` is longer.
FALLBACK_INTERVAL = 60.0
#: And this often when a trigger watches but may not see everything.
SAFETY_INTERVAL = 300.0
#: Faults stretch a short interval up to this, so a source that is back is soon noticed.
MAX_FAULT_BACKOFF = 30.0


def backed_off(poke_interval: float, waited: float, max_wait: float | None) -> float:
    """``exponential_backoff``: the interval doubles with each poke. Needs no memory of earlier pokes."""
    base = poke_interval or 1.0
    interval: float = base * 2 ** math.floor(math.log2(1 + max(waited, 0) / base))
    return min(interval, max_wait or interval)


def after_faults(interval: float, faults: int) -> float:
    """The interval after so many faults in a row."""
    if faults < 2:
        return interval
    return max(interval, min(max(interval, 0.1) * 2.0 ** min(faults - 1, 16), MAX_FAULT_BACKOFF))


class RateLimit:
    """Gives out turns at a steady rate, after a burst of a tenth of a second's worth."""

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
        turn = max(self._next_turn, now - 0.1)
        self._next_turn = turn + 1 / self._rate(now)
        if turn > now:
            await asyncio.sleep(turn - now)

    def slow_down(self) -> None:
        """Halve the rate, at most four times a second: requests in flight all bring the same news."""
        now = asyncio.get_running_loop().time()
        if now - self._lowered_at >= 0.25:
            self._lowered_to, self._lowered_at = max(self._rate(now) / 2, min(self._ceiling, 1.0)), now
