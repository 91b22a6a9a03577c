"""The triggerer's one client for a connection: looked up once, renewed when credentials change."""

from __future__ import annotations

import asyncio
import contextvars
import math
from collections.abc import Hashable, Sequence
from typing import Any

from airflow_deferral_provider._airflow import connections
from airflow_deferral_provider._airflow.sdk import AirflowNotFoundException
from airflow_deferral_provider._contract.answer import Fault
from airflow_deferral_provider._runtime.listener import Listener
from airflow_deferral_provider._runtime.metrics import Metrics
from airflow_deferral_provider._runtime.runner import Runner
from airflow_deferral_provider._runtime.secrets import digest_of, scrub
from airflow_deferral_provider._runtime.surroundings import surroundings
from airflow_deferral_provider._runtime.threads import off_the_loop
from airflow_deferral_provider._watcher import Load, Topics
from airflow_deferral_provider.sources import Answer, Condition, PassingFault, Source

#: A look-up costs Airflow 3 a tenth of a second, so these keep them rare.
REFRESH_INTERVAL = 300.0
MIN_REFRESH_GAP = 30.0
RETRY_OPEN_AFTER = 5.0
LOOKUP_TIMEOUT = 60.0


async def look_up(conn_id: str | None) -> Any:
    if conn_id is None:
        return None
    # Cancelled half-way, a look-up corrupts the triggerer's channel before Airflow 3.2.2.
    return await asyncio.wait_for(asyncio.shield(connections.aget(conn_id)), LOOKUP_TIMEOUT)


class SharedSource:
    """Presents a source to the watcher, as its ``Backend``."""

    def __init__(
        self, source: type[Source], conn_id: str | None, options: dict[str, Any], timeout: float | None = None
    ) -> None:
        self._source_class = source
        self._conn_id = conn_id
        self._options = options
        self._timeout = timeout
        self._surroundings = surroundings.get()
        self._now = asyncio.get_running_loop().time
        self._runner: Runner | None = None
        #: Why there is no runner.
        self._fault: Fault | None = None
        self._renew_at = self._renewed_for_fault = -math.inf
        #: The digest of the runner's connection, and when the look-up that last confirmed it began.
        self._digest, self._looked_up_at = "", -math.inf
        self._renewing = asyncio.Lock()
        self._refresh: asyncio.Task[None] | None = None
        self._listener = Listener(conn_id, lambda: self._runner)
        self._metrics = Metrics(source.__name__)

    @property
    def concurrency(self) -> int:
        return self._runner.source.concurrency if self._runner else 1

    async def prepare(self) -> Fault | None:
        if self._now() >= self._renew_at:
            self._renew_at = math.inf
            self._refresh = asyncio.create_task(self._renew())
            # With a client in hand, checks go on during the look-up.
            if self._runner is None:
                await self._refresh
        if self._runner is None and self._fault is not None:
            self._metrics.count_fault(self._fault)
            return self._fault
        return None

    async def catch_up(self, digest: str) -> None:
        """Return once the connection is at least as new as a worker's, which had this digest."""
        if digest != self._digest:
            # In a task of its own, since the client that it opens is for all waits and not just the caller.
            task = asyncio.create_task(self._renew_since(self._now(), digest), context=contextvars.Context())
            if fault := await asyncio.shield(task):
                raise PassingFault(f"the connection has changed: {fault.message}")

    async def _renew_since(self, asked_at: float, digest: str) -> Fault | None:
        async with self._renewing:
            if self._runner is None or digest == self._digest:
                return None  # without a runner, a look-up is still to come
            if self._looked_up_at < asked_at:  # else it was done for another wait that came with this one
                await self._reopen(force=False)
            return self._fault if self._looked_up_at < asked_at else None

    def batch_key(self, condition: Condition) -> Hashable | None:
        assert self._runner is not None
        try:
            return self._runner.source.batch_key(condition)
        except Exception:
            return None  # a malformed condition meets its error alone

    def lane(self, condition: Condition) -> Hashable:
        try:
            return self._source_class.lane(condition)
        except Exception:
            return None

    def topic(self, condition: Condition) -> Hashable | None:
        return self._source_class.push_topic(condition)

    @property
    def connection(self) -> Any:
        return self._runner.connection if self._runner else None

    @property
    def restarts_checks(self) -> bool:
        return self._source_class.restarts_checks

    @property
    def push_gap(self) -> float:
        return self._source_class.push_interval

    async def listen(self, topics: Topics) -> None:
        await self._listener.run(topics)

    def report(self, load: Load) -> None:
        self._metrics.send(load)

    async def check(self, conditions: Sequence[Condition], lane: Hashable = None) -> list[Answer | Fault]:
        outcomes = await self._check(conditions, lane)
        self._metrics.count(outcomes)
        return outcomes

    async def _check(self, conditions: Sequence[Condition], lane: Hashable) -> list[Answer | Fault]:
        runner = self._runner
        assert runner is not None
        results = await runner.check(conditions, lane)
        # A batch often shares one error, and scrubbing it is not free.
        errors = {id(result): result for result in results if isinstance(result, Exception)}
        faults = {key: runner.fault(error) for key, error in errors.items()}
        lasting = [errors[key] for key, fault in faults.items() if not fault.passing]
        if lasting:
            await self._renew_after_fault(runner, force=any(map(runner.source.needs_new_client, lasting)))
        if self._runner is not runner:  # even its answers may be those of a server that is no longer meant
            return await self._check(conditions, lane)
        return [faults[id(result)] if isinstance(result, Exception) else result for result in results]

    async def close(self) -> None:
        self._metrics.send(Load(0, 0, 0.0))
        if self._refresh is not None:
            self._refresh.cancel()
            await asyncio.gather(self._refresh, return_exceptions=True)
        async with self._renewing:  # a wait that is about to join may be opening a client
            if runner := self._runner:
                self._runner = None
                await runner.close()

    async def _renew_after_fault(self, runner: Runner, force: bool) -> None:
        if self._runner is runner and self._now() >= self._renewed_for_fault + MIN_REFRESH_GAP:
            self._renewed_for_fault = self._now()
            await self._renew(force)
        async with self._renewing:  # another check's renewal may mend this one too
            pass

    async def _renew(self, force: bool = False) -> None:
        async with self._renewing:
            await self._reopen(force)

    async def _reopen(self, force: bool) -> None:
        """Open a client unless the one in hand is up to date. If that fails, the old one stays."""
        began = self._now()
        try:
            connection = await self._look_up()
            if force or not self._has(connection):
                await self._open(connection)
            if self._has(connection):
                self._digest, self._looked_up_at = digest_of(connection), began
        except Exception as error:
            message = scrub(f"{type(error).__name__}: {error}", None)
            self._fault = Fault(message, passing=isinstance(error, TimeoutError))
        self._renew_at = self._now() + (REFRESH_INTERVAL if self._runner else RETRY_OPEN_AFTER)

    def _has(self, connection: Any) -> bool:
        return self._runner is not None and _fields(connection) == _fields(self._runner.connection)

    async def _look_up(self) -> Any:
        try:
            return await look_up(self._conn_id)
        except AirflowNotFoundException:
            if self._options.get("optional_connection") and not (self._runner and self._runner.connection):
                return None
            raise

    async def _open(self, connection: Any) -> None:
        settings = await off_the_loop(self._surroundings.settings, self._timeout)
        new = Runner(self._source_class, connection, self._options, settings, self._surroundings.clock)
        unused: Runner | None = new
        try:
            await new.open()
        except Exception as error:
            self._fault = new.fault(error)
        else:
            unused, self._runner = self._runner, new
            self._listener.restart()
        finally:
            if unused is not None:
                await unused.close()


def _fields(connection: Any) -> list[Any]:
    return [getattr(connection, name, None) for name in connections.FIELDS]
