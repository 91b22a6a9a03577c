"""What a wait takes from the process that it runs in. ``testing`` brings its own."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from airflow_deferral_provider._airflow.worker import triggerer_may_be_alive
from airflow_deferral_provider._contract.troubles import Trouble
from airflow_deferral_provider._runtime.settings import Settings


class Clock:
    def time(self) -> float:
        return time.time()

    def sleep_until(self, moment: float) -> None:
        while (left := moment - time.time()) > 0:
            time.sleep(min(left, 5))  # in slices, to follow a clock that is set

    def idle_until(self, moment: float) -> float:
        """The seconds for which a trigger that has nothing to do until then must really wait."""
        return max(moment - time.time(), 0.0)


class Surroundings(NamedTuple):
    clock: Clock = Clock()
    load_settings: Callable[[], Settings] = Settings.load
    triggerer_may_be_alive: Callable[[], bool] = triggerer_may_be_alive
    #: In place of ``helpers.order.for_a_helper``.
    for_a_helper: Callable[[Any, dict[str, Any], float], dict[str, Any] | Trouble] | None = None
    #: In place of ``reports.record``.
    record: Callable[[Any, str, Any, Any], None] | None = None

    def settings(self, request_timeout: float | None) -> Settings:
        """The deployment's settings, with a sensor's own time limit if it has one."""
        settings = self.load_settings()
        return settings._replace(request_timeout=request_timeout or settings.request_timeout)


surroundings = ContextVar("surroundings", default=Surroundings())  # noqa: B039 (it is frozen)
