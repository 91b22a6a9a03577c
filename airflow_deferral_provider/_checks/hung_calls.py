"""Keeps a check that hangs in a thread, which nothing can stop, from taking a new thread at each retry."""

from __future__ import annotations

import asyncio
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from airflow_deferral_provider.sources import Condition, PassingFault

#: The most threads that the checks of one lane may leave hanging.
MAX_HUNG = 64


class Batch(NamedTuple):
    lane: Hashable
    conditions: Sequence[Condition]
    began: float


class HungCalls:
    def __init__(self) -> None:
        #: Calls that nobody awaits any more and that are still running, oldest first.
        self._calls: dict[asyncio.Future[Any], Batch] = {}

    def add(self, call: asyncio.Future[Any], check: Batch | None) -> None:
        if check:
            self._calls[call] = check
        call.add_done_callback(self._forget)

    def _forget(self, call: asyncio.Future[Any]) -> None:
        self._calls.pop(call, None)
        if not call.cancelled():
            call.exception()  # or the loop would log it, unscrubbed

    def admit(self, check: Batch) -> None:
        """
        Raise if the check may not run yet.

        A retry often mends a dead connection, so the first is let through at once. Each later one waits until
        the hang has lasted three times as long as it had at the one before.
        """
        same = [hung.began for hung in self._calls.values() if hung.conditions == check.conditions]
        if same and _is_too_soon(check, same):
            raise PassingFault("earlier checks have passed request_timeout, and have still not returned")
        in_lane = [hung.began for hung in self._calls.values() if hung.lane == check.lane]
        if len(in_lane) >= MAX_HUNG and _is_too_soon(check, in_lane):
            raise PassingFault(f"{MAX_HUNG} checks like this one hang, so no more are started")


def _is_too_soon(check: Batch, began: list[float]) -> bool:
    return check.began - began[0] < 3 * (began[-1] - began[0])
