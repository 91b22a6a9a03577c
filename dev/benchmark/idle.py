"""The floor: what Airflow charges for a trigger that does nothing."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent


class IdleTrigger(BaseTrigger):
    def __init__(self, poke_interval: float) -> None:
        super().__init__()
        self.poke_interval = poke_interval

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.IdleTrigger", {"poke_interval": self.poke_interval}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        while True:  # noqa: ASYNC110
            await asyncio.sleep(self.poke_interval)
        yield  # Airflow wants a generator.
