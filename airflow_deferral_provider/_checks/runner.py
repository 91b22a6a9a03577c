"""Opens a source, limits it, scrubs its errors and closes it: alike on a worker and in the triggerer."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from airflow_deferral_provider._airflow.sdk import AirflowFailException, AirflowSkipException
from airflow_deferral_provider._checks.environment import Clock
from airflow_deferral_provider._checks.faults import fault_of, safe_error
from airflow_deferral_provider._checks.hung_calls import Batch
from airflow_deferral_provider._checks.limits import Limits
from airflow_deferral_provider._checks.secrets import scrub
from airflow_deferral_provider._checks.settings import Settings
from airflow_deferral_provider._checks.threads import Threads
from airflow_deferral_provider._contract.answer import Fault
from airflow_deferral_provider.sources import Answer, Condition, LastingFault, PassingFault, Source

T = TypeVar("T")
Ask = Callable[[Source, Sequence[Condition]], Awaitable[Sequence[Answer | Exception]]]

_CLOSE_TIMEOUT = 5.0
_RESULT = (Answer, Exception)

#: The check on whose behalf a source is calling, if any.
_current_check: ContextVar[Batch | None] = ContextVar("check", default=None)


class Runner:
    def __init__(
        self,
        source_class: type[Source],
        connection: Any,
        options: dict[str, Any],
        settings: Settings,
        clock: Clock,
        *,
        on_worker: bool = False,
        hook: Any = None,
        limits: Limits | None = None,
    ) -> None:
        self.connection = connection
        self.options = options
        self.clock = clock
        self.on_worker = on_worker
        self.hook = hook
        self.limits = limits or Limits(settings, source_class.max_concurrency)
        self.concurrency = self.limits.concurrency
        self._threads = Threads()
        self.source = source_class(self)

    async def open(self) -> None:
        try:
            # Loading a client library can take longer than a short request_timeout.
            async with asyncio.timeout(self.limits.time.seconds + 30):
                await self.source.open()
        except TimeoutError:
            raise self._timed_out() from None

    async def close(self) -> None:
        try:
            with suppress(Exception):
                await asyncio.wait_for(self.source.close(), _CLOSE_TIMEOUT)
        finally:
            self._threads.shutdown()

    @asynccontextmanager
    async def request(self) -> AsyncIterator[None]:
        await self.limits.throttles.turn(_current_lane())
        async with self.limits.slots:
            await self.limits.rate.turn()
            limit = asyncio.timeout(None)
            try:
                async with limit:
                    self.limits.time.start(limit)
                    yield
            except Exception:
                if not limit.expired():
                    raise
                raise self._timed_out() from None
            finally:
                self.limits.time.stop(limit)

    def slow_down(self) -> None:
        self.limits.throttles.slow_down(_current_lane())

    async def in_thread(self, function: Callable[..., T], args: Sequence[Any], asks_airflow: bool) -> T:
        """A call that outlives its caller gives up its slot, so it keeps no other from running."""
        async with self.limits.thread_slots:
            call = await self._threads.start(function, args, asks_airflow)
            try:
                await asyncio.wait([call])  # which, if it is cancelled, leaves the call alone
            except asyncio.CancelledError:
                self.limits.hung.add(call, _current_check.get())
                raise
            return call.result()

    async def check(
        self, conditions: Sequence[Condition], lane: Hashable = None, ask: Ask | None = None
    ) -> Sequence[Answer | Exception]:
        """:param ask: in place of the source's ``check_many``."""
        check = Batch(lane, conditions, asyncio.get_running_loop().time())
        token = _current_check.set(check)
        try:
            self.limits.hung.admit(check)
            results = await (ask(self.source, conditions) if ask else self.source.check_many(conditions))
            if len(results) != len(conditions) or not all(isinstance(r, _RESULT) for r in results):
                raise LastingFault(f"{type(self.source).__name__} must return one Answer for each condition")
        except Exception as error:
            return [error] * len(conditions)
        finally:
            _current_check.reset(token)
        return results

    async def check_once(self, condition: Condition) -> Answer:
        async def check() -> Answer:
            [result] = await self.check([condition])
            if isinstance(result, Exception):
                raise result
            return result

        return await self._once(check)

    async def send_once(self, request: Condition) -> Answer:
        return await self._once(lambda: self.source.send_once(request))

    async def _once(self, call: Callable[[], Awaitable[Answer]]) -> Answer:
        """Open the source for one call. Errors come out as a passing or a lasting fault."""
        try:
            await self.open()
            answer = await call()
        except (AirflowSkipException, AirflowFailException):  # a user's check has decided
            raise
        except Exception as error:
            safe = safe_error(error, self.connection, self.source.is_passing)
            raise safe.with_traceback(error.__traceback__) from None
        finally:
            await self.close()
        note, remark = (text and scrub(text, self.connection) for text in (answer.note, answer.remark))
        return answer._replace(note=note, remark=remark)

    def fault(self, error: Exception) -> Fault:
        return fault_of(error, self.connection, self.source.is_passing)

    def _timed_out(self) -> PassingFault:
        return PassingFault(f"no answer within {self.limits.time.seconds:g} s (request_timeout)")


def _current_lane() -> Hashable:
    return check.lane if (check := _current_check.get()) else None
