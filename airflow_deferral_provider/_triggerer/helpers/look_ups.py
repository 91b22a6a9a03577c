"""Answers what helpers ask of Airflow 3, and asks Airflow as seldom as is right."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from cachetools import TLRUCache

Message = dict[str, Any]


_MAX_KEPT = 10_000


class _Kept(NamedTuple):
    asked_at: float
    max_age: float
    answer: Message


class LookUps:
    def __init__(self, ask: Callable[[Message], Awaitable[Message]]) -> None:
        self._ask = ask
        self._kept: TLRUCache[str, _Kept] = TLRUCache(_MAX_KEPT, lambda _, kept, now: now + kept.max_age)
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
            if not request["type"].startswith("Get"):  # it may have changed a Variable or an XCom
                for outdated in [each for each in self._kept if '"GetConnection"' not in each]:
                    self._kept.pop(outdated, None)
            elif (reply := answer.get("reply")) and reply["type"] != "ErrorResponse":
                self._kept[key] = _Kept(asked_at, max_age, answer)
            return answer

    def _recall(self, key: str, oldest: float) -> Message | None:
        kept = self._kept.get(key)
        return kept.answer if kept and kept.asked_at >= oldest else None
