"""Forks that are ready for another poke. A fork costs several times as much CPU as most pokes do."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Hashable

from airflow_deferral_provider._triggerer.helpers.conversation import Conversation, Load

#: Seconds for which one waits for the next poke, and after which it gets none. It sees no edit of its file.
LINGER, LIFETIME = 1.0, 20.0


class IdleForks:
    def __init__(self, size: int) -> None:
        self._size = size
        #: Each with its DAG and the timer that ends it, the oldest first.
        self._idle: dict[Conversation, tuple[Hashable, asyncio.TimerHandle]] = {}

    def keep(self, fork: Conversation, load: Load) -> None:
        self._idle[fork] = load.dag, asyncio.get_running_loop().call_later(LINGER, self._end, fork)
        if len(self._idle) > self._size:
            self._end(next(iter(self._idle)))

    def take(self, load: Load) -> Conversation | None:
        oldest = max(load.since, time.monotonic() - LIFETIME)  # or it may have older files than the worker
        for fork, (dag, timer) in self._idle.items():
            if dag == load.dag and fork.began > oldest:
                timer.cancel()
                del self._idle[fork]
                return fork
        return None

    def close(self) -> None:
        for fork in list(self._idle):
            self._end(fork)

    def _end(self, fork: Conversation) -> None:
        self._idle.pop(fork)[1].cancel()
        fork.close()
