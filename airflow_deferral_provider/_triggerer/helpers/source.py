"""Presents the helpers to the rest of the package as one more source."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import lru_cache, partial

from cachetools import LRUCache, TTLCache

from airflow_deferral_provider._airflow import supervisor, xcoms
from airflow_deferral_provider._airflow.dag_files import DagFile
from airflow_deferral_provider._checks.faults import Reported
from airflow_deferral_provider._checks.poke_request import AGREED_KEY, PokeRequest
from airflow_deferral_provider._checks.settings import Settings
from airflow_deferral_provider._checks.threads import asking_airflow
from airflow_deferral_provider._contract import events
from airflow_deferral_provider._contract.answer import Fault
from airflow_deferral_provider._triggerer.effects import LEAVE_KEY
from airflow_deferral_provider._triggerer.helpers import long_pokes
from airflow_deferral_provider._triggerer.helpers.conversation import Conversation, Lost
from airflow_deferral_provider._triggerer.helpers.idle import IdleForks
from airflow_deferral_provider._triggerer.helpers.look_ups import LookUps, Message
from airflow_deferral_provider._triggerer.helpers.pool import Pool
from airflow_deferral_provider.sources import Answer, Condition, LastingFault, PassingFault, Source

#: For all that comes before a poke: importing Airflow, fetching the bundle and parsing.
LOAD_TIMEOUT = 180.0
#: A poke gets this long beyond its ``request_timeout``, which it may keep itself, or its trigger's end.
GRACE = 3.0
#: For so many waits it is known when they began. That is far more than one triggerer's helpers can poke.
_MAX_WAITS = 2**15

_UPGRADE = "Upgrade airflow-deferral-provider, and run `airflow-deferral doctor` on the triggerer."
_MEND = "Mend it, or raise [deferral] max_helper_memory or the container's limit if it needs more."


class HelperSource(Source):
    """Condition: a ``PokeRequest``. It has no connection or options, so a triggerer has only one of these."""

    lifetime = math.inf  # the pool replaces its helpers one by one
    restarts_checks = False
    _pool: Pool | None = None

    async def open(self) -> None:
        self._settings = await self.in_thread(Settings.load)
        self.concurrency = self._settings.max_helpers
        self._pool = Pool(self._settings.max_helpers, self._settings.max_helper_memory)
        self._look_ups = LookUps(partial(asking_airflow, supervisor.ask))
        #: The ids of the requests whose tasks have been told that a helper agrees with their worker.
        self._agreed: LRUCache[str, None] = LRUCache(_MAX_WAITS)
        #: Files that end the helper that loads them, and so must share none.
        self._deadly: TTLCache[DagFile, None] = TTLCache(_MAX_WAITS, 3600)
        self._idle = IdleForks(self._settings.max_helpers)
        self._loads: set[asyncio.Task[Conversation]] = set()

    async def close(self) -> None:
        if self._pool:
            for load in self._loads:
                load.cancel()
            await asyncio.gather(*self._loads, return_exceptions=True)
            self._idle.close()
            await self._pool.close()

    @classmethod
    def lane(cls, condition: Condition) -> Hashable:
        return PokeRequest.read(condition).file

    async def check_many(self, conditions: Sequence[Condition]) -> Sequence[Answer | Exception]:
        return await self.for_each(self.check, conditions)  # not as a request: each has its own time limit

    async def check(self, condition: Condition) -> Answer:
        request, leave_by = PokeRequest.read(condition), condition.get(LEAVE_KEY, math.inf)
        self._refuse_if_too_many_hang(request.file)
        fork, outdated = self._idle.take(_dag_of(request), first_seen(request.id)), False
        while True:
            fork = fork or await self._load_in_time(request, leave_by, outdated)
            try:
                answer = await self._poke(fork, request, leave_by)
                break
            except _Unfit as unfit:
                fork, outdated = None, unfit.args == ("parse",)
        if answer.state == "not_yet" and request.id not in self._agreed:
            # In an XCom, since the wait may move to another triggerer before its poke is true.
            with suppress(Exception):
                self._agreed[request.id] = None
                await asking_airflow(xcoms.write, request.ti, AGREED_KEY, {"agreed": True})
        return answer

    async def load(self, file: DagFile) -> list[str]:
        """The ids of the DAGs that a helper finds in a file."""
        conversation, dag_ids = await self._load(file, None, 0.0, outdated=False)
        conversation.close()
        return dag_ids

    def _refuse_if_too_many_hang(self, file: DagFile) -> None:
        hanging = long_pokes.count()
        if hanging[file] >= self.concurrency / 2 or hanging.total() >= 2 * self.concurrency:
            cure = "Mend the pokes that hang, or raise [deferral] max_helpers."
            raise LastingFault("too many other pokes have outlasted request_timeout", cure=cure)

    async def _ask(self, fork: Conversation, request: PokeRequest) -> Answer:
        reply: Message = {}
        try:
            reply = await fork.poke(request._asdict(), first_seen(request.id))
        except Lost as lost:
            raise LastingFault(f"the helper process that ran the poke {lost}", cure=_MEND) from None
        finally:
            if reply.get("is_clean"):
                self._idle.keep(fork, _dag_of(request))
            else:
                fork.close()
        if "answer" not in reply:
            raise _Unfit(reply["unfit"]) if "unfit" in reply else _error_in(reply)
        return Answer(**reply["answer"])

    async def _poke(self, fork: Conversation, request: PokeRequest, leave_by: float) -> Answer:
        poke = asyncio.create_task(self._ask(fork, request))
        seconds = min(request.request_timeout, leave_by - time.time())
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

    async def _load_in_time(self, request: PokeRequest, leave_by: float, outdated: bool) -> Conversation:
        """A load that comes too late for this wait goes on for the others."""

        async def load() -> Conversation:
            return (await self._load(request.file, request.task, first_seen(request.id), outdated=outdated))[
                0
            ]

        self._loads.add(loading := asyncio.create_task(load()))
        loading.add_done_callback(self._loads.discard)
        try:
            seconds = min(max(leave_by - time.time(), 0) + GRACE, 3 * LOAD_TIMEOUT)
            return await asyncio.wait_for(asyncio.shield(loading), seconds)
        except (TimeoutError, asyncio.CancelledError) as error:
            loading.add_done_callback(_close_unused)
            if isinstance(error, TimeoutError):
                raise PassingFault("a helper process is still loading the DAG file") from None
            raise

    async def _load(
        self, file: DagFile, task: tuple[str, str] | None, since: float, *, outdated: bool
    ) -> tuple[Conversation, list[str]]:
        assert self._pool is not None
        alone = file in self._deadly
        while True:
            helper = await self._pool.take(file, alone=alone)
            conversation = Conversation(self._pool, helper, self._look_ups)
            try:
                async with asyncio.timeout(LOAD_TIMEOUT):
                    reply = await conversation.load(file, task, since, outdated=outdated)
                if "loaded" in reply:
                    return conversation, reply["loaded"]
            except BaseException as error:
                if isinstance(error, Lost | TimeoutError):
                    self._pool.retire(helper)
                conversation.close()
                if not isinstance(error, Lost | TimeoutError):
                    raise
                if alone or helper.files == {file}:  # else another file may be to blame
                    self._deadly[file] = None
                    raise _could_not_load(error) from None
                alone = True
                continue
            if reply.get("unfit") == "stale" or "unable" in reply:
                self._pool.retire(helper)
            conversation.close()
            if "unfit" not in reply:
                raise _error_in(reply)
            helper.unfit_for.add(file)


class _Unfit(Exception):
    """The fork has run nothing, since it has other "code" or too old a "parse"."""


def _dag_of(request: PokeRequest) -> Hashable:
    return request.file, request.task[0]


def _error_in(reply: Message) -> Exception:
    if "fault" in reply:
        return Reported(Fault(**reply["fault"]))
    return LastingFault(f"a helper process cannot start: {reply.get('unable')}", cure=_UPGRADE)


def _could_not_load(error: Exception) -> LastingFault:
    if isinstance(error, Lost):
        return LastingFault(f"the helper process that loaded the DAG file {error}", cure=_MEND)
    cure = "Check that the triggerer can fetch and import the DAG file."
    return LastingFault(f"a helper process did not load the DAG within {LOAD_TIMEOUT:g} s", cure=cure)


def _close_unused(loading: asyncio.Task[Conversation]) -> None:
    if not loading.cancelled() and loading.exception() is None:
        loading.result().close()


@lru_cache(_MAX_WAITS)
def first_seen(poke_id: str) -> float:
    """A wait is given no look-up from before this, which may be older than its worker's."""
    return time.monotonic()
