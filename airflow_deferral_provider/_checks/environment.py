"""What a wait takes from the process that it runs in. ``testing`` brings its own."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from airflow_deferral_provider._checks.settings import Settings


class Clock:
    def time(self) -> float:
        return time.time()

    def sleep_until(self, moment: float) -> None:
        while (left := moment - time.time()) > 0:
            time.sleep(min(left, 5))  # in slices, to follow a clock that is set

    def idle_until(self, moment: float) -> float:
        """The seconds for which a trigger that has nothing to do until then must really wait."""
        return max(moment - time.time(), 0.0)


class Environment(NamedTuple):
    clock: Clock = Clock()
    load_settings: Callable[[], Settings] = Settings.load

    def settings(self, request_timeout: float | None) -> Settings:
        """The deployment's settings, with a sensor's own time limit if it has one."""
        settings = self.load_settings()
        return settings._replace(request_timeout=request_timeout or settings.request_timeout)


environment = ContextVar("environment", default=Environment())  # noqa: B039 (it is frozen)
