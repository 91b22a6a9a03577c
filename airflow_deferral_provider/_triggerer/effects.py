"""Checks that have an effect, such as claiming a row. Each is one wait's own, and is done once."""

from __future__ import annotations

import asyncio
from collections.abc import Hashable, Sequence
from typing import Any

from airflow_deferral_provider._checks.faults import Reported
from airflow_deferral_provider._checks.secrets import digest_of
from airflow_deferral_provider._contract.answer import Fault
from airflow_deferral_provider._triggerer.scheduler import Turns
from airflow_deferral_provider._triggerer.shared_source import OTHER_CONNECTION, SharedSource
from airflow_deferral_provider.sources import Answer, Condition

#: In a condition, it tells one wait from all others, so that the scheduler merges none.
WAIT_KEY = "deferral_wait"
#: And this says when its trigger must send an event, whatever the check is doing.
LEAVE_KEY = "deferral_leave_by"


class SourceOfEffects(SharedSource):
    """Its waits share a client and no check. It sends nothing to another server than their workers used."""

    _may_repeat = False
    # No check is cut short, so a lane whose checks hang must not get every slot. And pokes of one DAG file
    # cost less if they follow each other.
    turns = Turns(share=0.8, length=5.0)

    def __init__(self, *arguments: Any, workers_digest: str | None) -> None:
        super().__init__(*arguments)
        self._workers_digest = workers_digest
        #: By wait, what is set when its check in flight has ended.
        self._in_flight: dict[int, asyncio.Event] = {}

    def batch_key(self, condition: Condition) -> None:
        return None

    async def check(self, conditions: Sequence[Condition], lane: Hashable = None) -> list[Answer | Fault]:
        [condition] = conditions
        self._in_flight[condition[WAIT_KEY]] = asyncio.Event()
        try:
            return await super().check(conditions, lane)
        finally:
            self._in_flight.pop(condition[WAIT_KEY]).set()

    async def let_check_end(self, wait_id: int) -> None:
        if ended := self._in_flight.get(wait_id):
            await ended.wait()

    async def _look_up(self) -> Any:
        connection = await super()._look_up()
        if self._workers_digest and digest_of(connection) != self._workers_digest:
            raise Reported(OTHER_CONNECTION)
        return connection
