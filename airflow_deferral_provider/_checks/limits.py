"""How many requests a connection gets at once, how often, and for how long each may run."""

from __future__ import annotations

import asyncio

from airflow_deferral_provider._checks.hung_calls import HungCalls
from airflow_deferral_provider._checks.rates import RateLimit, Throttles
from airflow_deferral_provider._checks.settings import Settings
from airflow_deferral_provider._checks.time_limit import TimeLimit

#: For calls that are part of no request, such as a listener's.
_SPARE_THREADS = 8


class Limits:
    """They belong to the connection, so a client that replaces another one takes them over."""

    def __init__(self, settings: Settings, max_concurrency: int | None) -> None:
        self.concurrency = min(settings.max_concurrent_requests, max_concurrency or 2**31)
        self.slots = asyncio.Semaphore(self.concurrency)
        self.thread_slots = asyncio.Semaphore(self.concurrency + _SPARE_THREADS)
        self.rate = RateLimit(settings.max_requests_per_second)
        self.throttles = Throttles(settings.max_requests_per_second)
        self.time = TimeLimit(settings.request_timeout)
        self.hung = HungCalls()
