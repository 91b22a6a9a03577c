from __future__ import annotations

import time
from collections.abc import Hashable, Sequence
from datetime import datetime

from airflow_deferral_provider.sources._answer import Answer, Condition
from airflow_deferral_provider.sources._base import Source


class ClockSource(Source):
    """Condition: ``{"moment": ISO 8601}``. Its "not yet" names the moment, so nothing polls."""

    def batch_key(self, condition: Condition) -> Hashable:
        return "clock"

    async def check_many(self, conditions: Sequence[Condition]) -> Sequence[Answer | Exception]:
        return await self._each(self.check, conditions)  # no request is made, so no limit applies

    async def check(self, condition: Condition) -> Answer:
        moment = datetime.fromisoformat(condition["moment"]).timestamp()
        return Answer.found(condition["moment"]) if time.time() >= moment else Answer("not_yet", until=moment)
