"""The floor: what Airflow charges for a trigger that does nothing."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseEventTrigger, BaseTrigger, TriggerEvent


class IdleTrigger(BaseTrigger):
    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.IdleTrigger", {}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        await asyncio.Event().wait()
        yield TriggerEvent(None)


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
