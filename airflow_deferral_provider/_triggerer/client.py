"""An open source in the triggerer, and what decides when it may be closed."""

from __future__ import annotations

import asyncio
from collections.abc import Hashable, Sequence

from airflow_deferral_provider._checks.runner import Ask, Runner
from airflow_deferral_provider.sources import Answer, Condition


class Client:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.checks_in_flight = 0
        #: Set when it has a successor, and when its last check has ended.
        self.replaced, self.idle = asyncio.Event(), asyncio.Event()
        #: It was replaced because it was wrong, and not for its age, so its answers do not count.
        self.is_outdated = False

    async def check(
        self, conditions: Sequence[Condition], lane: Hashable, ask: Ask | None
    ) -> Sequence[Answer | Exception]:
        self.checks_in_flight += 1
        self.idle.clear()
        try:
            return await self.runner.check(conditions, lane, ask)
        finally:
            self.checks_in_flight -= 1
            if not self.checks_in_flight:
                self.idle.set()
