"""Answers what helpers ask of Airflow 3, and asks Airflow as seldom as is right."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

Message = dict[str, Any]


class _Kept(NamedTuple):
    asked_at: float
    answer: Message
    expiry: asyncio.TimerHandle


class LookUps:
    def __init__(self, ask: Callable[[Message], Awaitable[Message]]) -> None:
        self._ask = ask
        self._kept: dict[str, _Kept] = {}
        #: The supervisor takes one request at a time anyway, and the next may be the same one.
        self._turn = asyncio.Lock()

    async def answer(self, request: Message, max_age: float, since: float) -> Message:
        """``since`` is when the wait was deferred. An older reply may be older than what its worker saw."""
        key, oldest = json.dumps(request, sort_keys=True), max(since, time.monotonic() - max_age)
        if answer := self._recall(key, oldest):
            return answer
        async with self._turn:
            if answer := self._recall(key, oldest):
                return answer
            asked_at, answer = time.monotonic(), await self._ask(request)
            if not request["type"].startswith("Get"):
                self._forget(*(each for each in self._kept if '"GetConnection"' not in each))
            elif (reply := answer.get("reply")) and reply["type"] != "ErrorResponse":
                self._forget(key)
                expiry = asyncio.get_running_loop().call_later(max_age, self._forget, key)
                self._kept[key] = _Kept(asked_at, answer, expiry)
            return answer

    def close(self) -> None:
        self._forget(*self._kept)

    def _recall(self, key: str, oldest: float) -> Message | None:
        kept = self._kept.get(key)
        return kept.answer if kept and kept.asked_at >= oldest else None

    def _forget(self, *keys: str) -> None:
        for key in keys:
            if kept := self._kept.pop(key, None):
                kept.expiry.cancel()
