"""Presents the helpers to the rest of the package as one more source."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Hashable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

from airflow_deferral_provider._airflow import supervisor
from airflow_deferral_provider._airflow.dag_files import DagFile
from airflow_deferral_provider._checks.faults import Reported
from airflow_deferral_provider._checks.poke_request import PokeRequest
from airflow_deferral_provider._checks.settings import Settings
from airflow_deferral_provider._contract.answer import Fault
from airflow_deferral_provider._triggerer.helpers.look_ups import LookUps
from airflow_deferral_provider._triggerer.helpers.pool import Helper, Lost, Pool
from airflow_deferral_provider.sources import Answer, Condition, LastingFault, Source

#: For all that comes before a poke: importing Airflow, fetching the bundle, parsing and rendering.
LOAD_TIMEOUT = 180.0
#: For so many waits it is known when they began. That is far more than one triggerer's helpers can poke.
_MAX_WAITS = 2**15

_UPGRADE = "Upgrade airflow-deferral-provider, and run `airflow-deferral doctor` on the triggerer."


class HelperSource(Source):
    """Condition: a ``PokeRequest``. It has no connection or options, so a triggerer has only one of these."""

    lifetime = math.inf  # the pool replaces its helpers one by one
    restarts_checks = False
    _pool: Pool | None = None

    async def open(self) -> None:
        settings = await self.in_thread(Settings.load)
        self.concurrency = settings.max_helpers
        self._pool = Pool(settings.max_helpers, settings.max_helper_memory)
        self._look_ups = LookUps(partial(self.in_thread, supervisor.ask))

    async def close(self) -> None:
        if self._pool:
            await self._pool.close()

    @classmethod
    def lane(cls, condition: Condition) -> Hashable:
        """
        One lane for each helper. The lane whose poke has just ended gets the free helper, so each helper
        keeps to its share of the files, and few are parsed twice.
        """
        return hash(PokeRequest.read(condition).file) % _lanes()

    async def check_many(self, conditions: Sequence[Condition]) -> Sequence[Answer | Exception]:
        return await self.for_each(self.check, conditions)  # not as a request: each has its own time limit

    async def check(self, condition: Condition) -> Answer:
        poke = PokeRequest.read(condition)
        message = {"poke": condition, "since": first_seen(poke.id)}
        return await self._have_done(message, poke.file, poke.request_timeout)

    async def load(self, file: DagFile) -> list[str]:
        """The ids of the DAGs that a helper finds in a file."""
        answer = await self._have_done({"file": file, "since": 0.0}, file, LOAD_TIMEOUT)
        return list(answer.value)

    async def _have_done(self, message: dict[str, Any], file: DagFile, timeout: float) -> Answer:
        assert self._pool is not None
        has_history = False
        while True:
            try:
                async with self._pool.helper(file, new=has_history) as helper:
                    has_history = bool(helper.files)
                    outcome = await self._converse(helper, message, timeout)
                if isinstance(outcome, Fault):
                    raise Reported(outcome)
                return outcome
            except Lost as lost:
                # It may have been stale, or harmed by an earlier poke. A new one has only this one to blame.
                if not has_history:
                    cure = "Mend the poke, or raise [deferral] max_helper_memory if it needs more."
                    raise LastingFault(f"the helper process that ran the poke {lost}", cure=cure) from None

    async def _converse(self, helper: Helper, message: dict[str, Any], timeout: float) -> Answer | Fault:
        helper.send(message)
        is_poking = False
        try:
            async with asyncio.timeout(LOAD_TIMEOUT) as limit:
                while True:
                    match await helper.receive():
                        case {"ask": request, "max_age": max_age}:
                            helper.send(await self._look_ups.answer(request, max_age, message["since"]))
                        case {"poking": True}:
                            is_poking = True
                            limit.reschedule(asyncio.get_running_loop().time() + timeout)
                        case {"answer": answer}:
                            return Answer(**answer)
                        case {"fault": fault}:
                            return Fault(**fault)
                        case other:
                            raise LastingFault(
                                f"a helper process cannot start: {other.get('unable')}", cure=_UPGRADE
                            )
        except TimeoutError:
            if is_poking:
                cure = "Mend the poke, or raise request_timeout if it needs longer."
                raise Reported(
                    Fault(f"no answer within {timeout:g} s (request_timeout)", True, cure=cure)
                ) from None
            cure = "Check that the triggerer can fetch and import the DAG file."
            raise LastingFault(
                f"a helper process did not load the DAG within {LOAD_TIMEOUT:g} s", cure=cure
            ) from None


@lru_cache(_MAX_WAITS)
def first_seen(poke_id: str) -> float:
    """A wait is given no parse and no look-up from before this, which may be older than its worker's."""
    return time.monotonic()


@cache
def _lanes() -> int:
    return Settings.load().max_helpers
