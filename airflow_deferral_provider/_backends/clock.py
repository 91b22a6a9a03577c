from __future__ import annotations

from collections.abc import Hashable, Sequence
from datetime import datetime

from airflow_deferral_provider._backends.conditions import ClockCondition
from airflow_deferral_provider.sources import Answer, Source


class ClockSource(Source[ClockCondition]):
    """Its "not yet" names the moment, so nothing polls."""

    def batch_key(self, condition: ClockCondition) -> Hashable:
        return "clock"

    async def check_many(self, conditions: Sequence[ClockCondition]) -> Sequence[Answer | Exception]:
        return await self.for_each(self.check, conditions)  # no request is made, so no limit applies

    async def check(self, condition: ClockCondition) -> Answer:
        moment = datetime.fromisoformat(condition["moment"]).timestamp()
        if self.current_time() < moment:
            return Answer.not_yet(holds_from=moment)
        return Answer.found(condition["moment"], holds_from=moment)
