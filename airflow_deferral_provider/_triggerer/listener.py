"""Keeps a source listening for pushes. Polling goes on regardless, so a failure is only logged."""

from __future__ import annotations

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable

from airflow_deferral_provider._checks.runner import Runner
from airflow_deferral_provider._contract.answer import Fault
from airflow_deferral_provider._triggerer.scheduler import Topics

log = logging.getLogger(__name__)


class Listener:
    def __init__(self, conn_id: str | None, current_runner: Callable[[], Awaitable[Runner | None]]) -> None:
        self._conn_id = conn_id
        self._current_runner = current_runner
        self._runner: Runner | None = None
        self._task: asyncio.Task[None] | None = None

    async def leave(self, runner: Runner) -> None:
        """Stop listening on a client that is about to close. Listening goes on with its successor."""
        if self._task is not None and self._runner is runner:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def run(self, topics: Topics) -> None:
        now, failures, warned_at = asyncio.get_running_loop().time, 0, -math.inf
        while True:
            began = now()
            fault = await self._listen_until_it_ends(topics)
            failures = 0 if now() - began > 30 else failures + 1
            lasting = fault is not None and not fault.passing and failures > 3
            if fault and failures > 3 and now() > warned_at + 3600:
                warned_at = now()
                log.warning(
                    "No notifications from %s, so it is only polled: %s", self._conn_id, fault.message
                )
            await asyncio.sleep(60 if lasting else min(0.05 * 2 ** min(failures, 10), 5))

    async def _listen_until_it_ends(self, topics: Topics) -> Fault | None:
        if (runner := await self._current_runner()) is None:
            return None
        self._runner, self._task = runner, asyncio.create_task(runner.source.push_listen(topics))
        try:
            await asyncio.wait([self._task])
        finally:
            self._task.cancel()
            [error] = await asyncio.gather(self._task, return_exceptions=True)
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        return runner.fault(error) if isinstance(error, Exception) else None
