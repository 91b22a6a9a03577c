"""
The triggerer's one client for a connection.

A worker opens everything anew for each poke. To keep up with that, a client lasts only for its source's
lifetime. Its successor starts from a new look-up, and is not opened until something needs it.

The connection is also looked up after a lasting fault, and when a new wait's worker has seen another one. The
client is closed 10 s after the last wait has left.
"""

from __future__ import annotations

import asyncio
import contextvars
import json
import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

from airflow_deferral_provider._airflow import connections
from airflow_deferral_provider._airflow.sdk import AirflowNotFoundException
from airflow_deferral_provider._checks.environment import environment
from airflow_deferral_provider._checks.faults import Reported
from airflow_deferral_provider._checks.limits import Limits
from airflow_deferral_provider._checks.runner import Ask, Runner
from airflow_deferral_provider._checks.secrets import digest_of, scrub
from airflow_deferral_provider._checks.threads import off_the_loop
from airflow_deferral_provider._contract.answer import Fault
from airflow_deferral_provider._triggerer.client import Client
from airflow_deferral_provider._triggerer.listener import Listener
from airflow_deferral_provider._triggerer.metrics import Metrics
from airflow_deferral_provider._triggerer.scheduler import Load, Topics, Turns
from airflow_deferral_provider.sources import Answer, Condition, PassingFault, Source

#: After this share of its lifetime, a client that is in use gets a successor, so that no check has to wait.
RENEW_AFTER = 0.8
#: A look-up costs Airflow 3 a tenth of a second, so these keep them rare.
MIN_REFRESH_GAP = 30.0
RETRY_OPEN_AFTER = 5.0
LOOKUP_TIMEOUT = 60.0

OTHER_CONNECTION = Fault(
    "its connection has another address, login or extras than the one that the last worker used",
    passing=False,
    cure="If the connection has just been edited, nothing is wrong. Otherwise give the triggerer the "
    "workers' connection. It cannot see one that belongs to a team.",
)


async def look_up(conn_id: str | None) -> Any:
    if conn_id is None:
        return None
    # Cancelled half-way, a look-up corrupts the triggerer's channel before Airflow 3.2.2.
    return await asyncio.wait_for(asyncio.shield(connections.aget(conn_id)), LOOKUP_TIMEOUT)


def client_key(source: type[Source], condition: Condition, timeout: float | None) -> Hashable:
    options = json.dumps(condition.get("options") or {}, sort_keys=True)
    return id(source), condition.get("conn_id"), options, timeout


class SharedSource:
    """Presents a source to the scheduler, as its ``Backend``."""

    #: Whether a check is done again if it is suddenly slow, or if its client turns out to be outdated.
    _may_repeat = True

    turns = Turns()

    #: In place of the source's ``check_many``.
    _ask: Ask | None = None

    def __init__(self, source: type[Source], condition: Condition, timeout: float | None = None) -> None:
        """It serves all conditions that have the same ``client_key`` as this one."""
        self._source_class = source
        self._conn_id = condition.get("conn_id")
        self._options = condition.get("options") or {}
        self._timeout = timeout
        self._environment = environment.get()
        self._now = asyncio.get_running_loop().time
        self._client: Client | None = None
        #: Why there is no client.
        self._fault: Fault | None = None
        self._renew_at = self._renewed_for_fault = -math.inf
        #: The latest client's connection and limits, which outlast it.
        self.connection: Any = None
        self._limits: Limits | None = None
        #: The digest of that connection, and when the look-up that last confirmed it began.
        self.digest, self._looked_up_at = "", -math.inf
        self._renewing = asyncio.Lock()
        self._renewal: asyncio.Task[None] | None = None
        #: One for each client that is not closed yet.
        self._keepers: set[asyncio.Task[None]] = set()
        self._listener = Listener(self._conn_id, self._runner_to_listen_on)
        self._metrics = Metrics(source.__name__)

    @property
    def _runner(self) -> Runner | None:
        return self._client.runner if self._client else None

    @property
    def concurrency(self) -> int:
        return self._runner.source.concurrency if self._runner else 1

    async def prepare(self) -> Fault | None:
        if fault := await self._have_client():
            self._metrics.count_fault(fault)
        return fault

    async def _have_client(self) -> Fault | None:
        if self._now() >= self._renew_at and (self._renewal is None or self._renewal.done()):
            self._renewal = asyncio.create_task(self._renew(self._client), context=contextvars.Context())
        if self._client is None and self._renewal:
            await asyncio.shield(self._renewal)
        return None if self._client else self._fault

    async def _runner_to_listen_on(self) -> Runner | None:
        await self._have_client()
        return self._runner

    async def catch_up(self, digest: str) -> None:
        """Return once the connection is at least as new as a worker's, which had this digest."""
        if digest != self.digest:
            # In a task of its own, since the client that it opens is for all waits and not just the caller.
            task = asyncio.create_task(self._renew_since(self._now(), digest), context=contextvars.Context())
            if fault := await asyncio.shield(task):
                raise PassingFault(f"the connection has changed: {fault.message}")

    async def _renew_since(self, asked_at: float, digest: str) -> Fault | None:
        async with self._renewing:
            if self._client is None or digest == self.digest:
                return None  # without a client, a look-up is still to come
            if self._looked_up_at < asked_at:  # else it was done for another wait that came with this one
                await self._reopen(even_if_unchanged=False)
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
    def restarts_checks(self) -> bool:
        return self._may_repeat and self._source_class.restarts_checks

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
        if self._client is None and (fault := await self._have_client()):
            return [fault] * len(conditions)
        client = self._client
        assert client is not None
        results = await client.check(conditions, lane, self._ask)
        # A batch often shares one error, and scrubbing it is not free.
        errors = {id(result): result for result in results if isinstance(result, Exception)}
        faults = {key: client.runner.fault(error) for key, error in errors.items()}
        if lasting := [errors[key] for key, fault in faults.items() if not fault.passing]:
            await self._renew_after_fault(client, any(map(client.runner.source.needs_new_client, lasting)))
        if client.is_outdated and self._may_repeat:
            return await self._check(conditions, lane)
        return [faults[id(result)] if isinstance(result, Exception) else result for result in results]

    async def close(self) -> None:
        self._metrics.send(Load(0, 0, 0.0))
        await _cancel([self._renewal] if self._renewal else [])
        async with self._renewing:  # a wait that is about to join may be opening a client
            self._client = None
            await asyncio.sleep(0)  # a keeper that is cancelled before it has begun closes nothing
            await _cancel(list(self._keepers))

    async def _renew_after_fault(self, client: Client, needs_new_client: bool) -> None:
        async with self._renewing:  # another check's renewal may mend this one too
            if self._client is client and self._now() >= self._renewed_for_fault + MIN_REFRESH_GAP:
                self._renewed_for_fault = self._now()
                await self._reopen(even_if_unchanged=needs_new_client)
                client.is_outdated = self._client not in (client, None)

    async def _renew(self, old: Client | None) -> None:
        async with self._renewing:
            if self._client in (old, None):
                await self._reopen(even_if_unchanged=True)

    async def _reopen(self, even_if_unchanged: bool) -> None:
        """Look the connection up, and open a client on it. If that fails, the old one serves its time."""
        began = self._now()
        try:
            connection = await self._look_up()
            if even_if_unchanged or not self._is_unchanged(connection):
                await self._open(connection)
            self._looked_up_at = began
        except Exception as error:
            self._fault = self._fault_of(error)
            if self._now() >= self._renew_at:
                self._renew_at = self._now() + RETRY_OPEN_AFTER

    def _fault_of(self, error: Exception) -> Fault:
        if isinstance(error, Reported):
            return error.fault
        # To Airflow, a connection is "not found" whenever a secrets backend fails.
        may_pass = isinstance(error, TimeoutError) or self.connection is not None
        return Fault(scrub(f"{type(error).__name__}: {error}", None), may_pass)

    def _is_unchanged(self, connection: Any) -> bool:
        return _fields(connection) == _fields(self.connection)

    async def _look_up(self) -> Any:
        try:
            return await look_up(self._conn_id)
        except AirflowNotFoundException:
            if self._options.get("optional_connection") and self.connection is None:
                return None
            raise

    async def _open(self, connection: Any) -> None:
        settings = await off_the_loop(self._environment.settings, self._timeout)
        limits, clock = self._limits if self._is_unchanged(connection) else None, self._environment.clock
        runner = Runner(self._source_class, connection, self._options, settings, clock, limits=limits)
        try:
            await runner.open()
        except BaseException as error:
            await runner.close()
            raise (Reported(runner.fault(error)) if isinstance(error, Exception) else error) from None
        if self._client:
            self._client.is_outdated = not self._is_unchanged(connection)
            self._client.replaced.set()
        self._client, self._limits = Client(runner), runner.limits
        self.connection, self.digest = connection, digest_of(connection)
        self._renew_at = self._now() + RENEW_AFTER * self._source_class.lifetime
        self._keepers.add(keeper := asyncio.create_task(self._keep(self._client)))
        keeper.add_done_callback(self._keepers.discard)

    async def _keep(self, client: Client) -> None:
        """Close a client once it has been replaced or its time is up, and its last check has ended."""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._source_class.lifetime):
                    await client.replaced.wait()
            if self._client is client:
                self._client, self._renew_at = None, -math.inf
            await self._listener.leave(client.runner)
            if client.checks_in_flight:
                await client.idle.wait()
        finally:
            await client.runner.close()


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _fields(connection: Any) -> list[Any]:
    return [getattr(connection, name, None) for name in connections.FIELDS]
