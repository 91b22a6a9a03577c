from __future__ import annotations

from collections.abc import Hashable, Sequence
from datetime import datetime

from airflow_deferral_provider.sources import Answer, Condition, Source


class ClockSource(Source):
    """Condition: ``{"moment": ISO 8601}``. Its "not yet" names the moment, so nothing polls."""

    def batch_key(self, condition: Condition) -> Hashable:
        return "clock"

    async def check_many(self, conditions: Sequence[Condition]) -> Sequence[Answer | Exception]:
        return await self.for_each(self.check, conditions)  # no request is made, so no limit applies

    async def check(self, condition: Condition) -> Answer:
        moment = datetime.fromisoformat(condition["moment"]).timestamp()
        if self.current_time() < moment:
            return Answer.not_yet(holds_from=moment)
        return Answer.found(condition["moment"], holds_from=moment)
