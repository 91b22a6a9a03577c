"""Presents the helpers to the rest of the package as one more source."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Coroutine, Hashable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from cachetools import LRUCache

from airflow_deferral_provider._airflow import xcoms
from airflow_deferral_provider._airflow.dag_files import DagFile
from airflow_deferral_provider._checks.poke_request import AGREED_KEY, PokeRequest
from airflow_deferral_provider._checks.settings import Settings
from airflow_deferral_provider._checks.threads import asking_airflow
from airflow_deferral_provider._contract import events
from airflow_deferral_provider._triggerer.effects import LEAVE_KEY
from airflow_deferral_provider._triggerer.helpers import long_pokes
from airflow_deferral_provider._triggerer.helpers.conversation import Conversation, Load, Lost
from airflow_deferral_provider._triggerer.helpers.idle import IdleForks
from airflow_deferral_provider._triggerer.helpers.loader import MEND, Loader, error_in
from airflow_deferral_provider._triggerer.helpers.look_ups import Message
from airflow_deferral_provider.sources import Answer, Condition, LastingFault, Source

#: A poke gets this long beyond its ``request_timeout``, which it may keep itself, or its trigger's end.
GRACE = 3.0
#: For so many waits it is known when they began. That is far more than one triggerer's helpers can poke.
_MAX_WAITS = 2**15


class _Unfit(Exception):
    """The fork has run nothing, since it has other "code" or too old a "parse"."""


class HelperSource(Source):
    """Condition: a ``PokeRequest``. It has no connection or options, so a triggerer has only one of these."""

    lifetime = math.inf  # the pool replaces its helpers one by one
    restarts_checks = False
    _loader: Loader | None = None

    async def open(self) -> None:
        self._settings = await self.in_thread(Settings.load)
        self.concurrency = self._settings.max_helpers
        self._loader, self._idle = Loader(self._settings), IdleForks(self.concurrency)
        #: The ids of the requests whose tasks have been told that a helper agrees with their worker.
        self._agreed: LRUCache[str, None] = LRUCache(_MAX_WAITS)

    async def close(self) -> None:
        if self._loader:
            self._idle.close()
            await self._loader.close()

    @classmethod
    def lane(cls, condition: Condition) -> Hashable:
        return PokeRequest.read(condition).file

    async def check_many(self, conditions: Sequence[Condition]) -> Sequence[Answer | Exception]:
        return await self.for_each(self.check, conditions)  # not as a request: each has its own time limit

    async def check(self, condition: Condition) -> Answer:
        request = PokeRequest.read(condition)
        self._refuse_if_too_many_hang(request.file)
        answer = await self._poke_in_a_fork(request, condition.get(LEAVE_KEY, math.inf))
        if answer.state == "not_yet" and request.id not in self._agreed:
            self._agreed[request.id] = None
            # In an XCom, since the wait may move to another triggerer before its poke is true.
            with suppress(Exception):
                await asking_airflow(xcoms.write, request.ti, AGREED_KEY, {"agreed": True})
        return answer

    async def load(self, file: DagFile) -> None:
        """Raises unless a helper can load it."""
        assert self._loader is not None
        (await self._loader.load(Load(file))).close()

    def _refuse_if_too_many_hang(self, file: DagFile) -> None:
        hanging = long_pokes.count()
        if hanging[file] >= self.concurrency / 2 or hanging.total() >= 2 * self.concurrency:
            cure = "Mend the pokes that hang, or raise [deferral] max_helpers."
            raise LastingFault("too many other pokes have outlasted request_timeout", cure=cure)

    async def _poke_in_a_fork(self, request: PokeRequest, leave_by: float) -> Answer:
        assert self._loader is not None
        load = Load(request.file, request.task, first_seen(request.id))
        fork = self._idle.take(load)
        while True:
            patience = max(leave_by - time.time(), 0) + GRACE if leave_by < math.inf else None
            fork = fork or await self._loader.load(load, patience)
            try:
                return await self._in_time(self._poke(fork, request, load), request, leave_by)
            except _Unfit as unfit:
                fork, load = None, load._replace(is_outdated=unfit.args == ("parse",))

    async def _poke(self, fork: Conversation, request: PokeRequest, load: Load) -> Answer:
        reply: Message = {}
        try:
            reply = await fork.poke(request._asdict(), load.since)
        except Lost as lost:
            raise LastingFault(f"the helper process that ran the poke {lost}", cure=MEND) from None
        finally:
            if reply.get("is_clean"):
                self._idle.keep(fork, load)
            else:
                fork.close()
        if "answer" not in reply:
            raise _Unfit(reply["unfit"]) if "unfit" in reply else error_in(reply)
        return Answer(**reply["answer"])

    async def _in_time(
        self, poking: Coroutine[Any, Any, Answer], request: PokeRequest, leave_by: float
    ) -> Answer:
        """The poke's answer, or else the event that has a worker wait for it."""
        poke, seconds = asyncio.create_task(poking), min(request.request_timeout, leave_by - time.time())
        try:
            await asyncio.wait([poke], timeout=max(seconds, 0) + GRACE)
        except asyncio.CancelledError:
            poke.cancel()
            raise
        if poke.done():
            return poke.result()
        is_overdue = seconds == request.request_timeout
        event = long_pokes.let_finish(poke, request, self._settings.max_outage, is_overdue=is_overdue)
        return Answer("found", events.dump(event, str), until=events.NEVER)


@lru_cache(_MAX_WAITS)
def first_seen(poke_id: str) -> float:
    """A wait is given no look-up from before this, which may be older than its worker's."""
    return time.monotonic()
