"""Checks that have an effect, such as claiming a row. Each is one wait's own, and is done once."""

from __future__ import annotations

import asyncio
import base64
import json
import secrets
from collections.abc import Hashable, Sequence
from typing import Any

from airflow_deferral_provider._contract import events
from airflow_deferral_provider._contract.answer import Fault
from airflow_deferral_provider._runtime.runner import Reported
from airflow_deferral_provider._runtime.secrets import digest_of
from airflow_deferral_provider._runtime.shared_source import OTHER_CONNECTION, SharedSource
from airflow_deferral_provider.sources import Answer, Condition, LastingFault

#: In a condition, it tells one wait from all others, so that the watcher merges none.
WAIT_KEY = "deferral_wait"
MAX_RESULT_BYTES = 4 * 1024 * 1024


class SourceOfEffects(SharedSource):
    """Its waits share a client and no check. It sends nothing to another server than their workers used."""

    _may_repeat = False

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


def new_key() -> str:
    return base64.urlsafe_b64encode(secrets.token_bytes(32)).decode()


def seal(found: events.Found, key: str) -> dict[str, Any]:
    """The event for a result that no worker can read again. Airflow logs events, so it is encrypted."""
    from cryptography.fernet import Fernet

    if len(text := json.dumps(found.value)) > MAX_RESULT_BYTES:
        note = f"the check has had its effect, but its result is over the limit of {MAX_RESULT_BYTES} bytes"
        return events.dump(events.Failed(note), str)
    token = Fernet(key).encrypt(text.encode()).decode()
    return {"version": events.VERSION, "status": "sealed", "token": token}


def unseal(stored: Any, key: str | None) -> events.Event | None:
    """Any event, sealed or not."""
    if not (isinstance(stored, dict) and stored.get("status") == "sealed"):
        return events.parse(stored)
    from cryptography.fernet import Fernet

    if key is None:
        raise LastingFault("This try's XComs were deleted, so what its trigger found cannot be read.")
    return events.Found(json.loads(Fernet(key).decrypt(stored["token"])))
