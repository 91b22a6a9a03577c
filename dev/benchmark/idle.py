"""The floor: what Airflow charges for a trigger that does nothing."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseEventTrigger, BaseTrigger, TriggerEvent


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


class BareWatcher(BaseEventTrigger):
    def __init__(self, rate: int) -> None:
        super().__init__()
        self.rate = rate

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.BareWatcher", {"rate": self.rate}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        for number in itertools.count():
            if number % self.rate == 0:
                await asyncio.sleep(1)
            yield TriggerEvent({"number": number})
