"""The clocks by which a sensor under test waits."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import datetime
from types import SimpleNamespace
from unittest import mock

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._checks.environment import Clock


class FakeClock(Clock):
    """
    A clock that stands still, and jumps over whatever a sensor or its trigger would sleep through.

    :param now: the time at which it starts; by default the real one.
    """

    def __init__(self, now: datetime | None = None) -> None:
        self._now = now.timestamp() if now else time.time()

    def time(self) -> float:
        return self._now

    def advance(self, seconds: float) -> None:
        self._now += seconds

    def sleep_until(self, moment: float) -> None:
        # A datetime rounds to the microsecond, and waking just too early would repeat the pause for ever.
        self._now = max(self._now, moment + 1e-6)

    def idle_until(self, moment: float) -> float:
        self.sleep_until(moment)
        return 0.0


class AnnouncingClock(Clock):
    """Calls a function before the first sleep."""

    def __init__(self, clock: Clock, on_wait: Callable[[], object] | None) -> None:
        self._clock, self._on_wait = clock, on_wait
        self.time, self.idle_until = clock.time, clock.idle_until  # type: ignore[method-assign]

    def announce(self) -> None:
        on_wait, self._on_wait = self._on_wait, None
        if on_wait:
            on_wait()

    def sleep_until(self, moment: float) -> None:
        self.announce()
        self._clock.sleep_until(moment)


def in_airflows_own_loop(clock: Clock) -> AbstractContextManager[object]:
    """For a sensor that stays in poke mode, where this package does not run the wait."""
    stand_in = SimpleNamespace(
        monotonic=clock.time, sleep=lambda seconds: clock.sleep_until(clock.time() + seconds)
    )
    return mock.patch.object(sys.modules[sdk.BaseSensorOperator.__module__], "time", stand_in)
