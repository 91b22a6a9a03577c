from __future__ import annotations

import asyncio
import importlib
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, ClassVar, Generic, Protocol

from typing_extensions import TypeVar

from airflow_deferral_provider._contract.answer import Answer, Condition
from airflow_deferral_provider.sources._faults import LastingFault, PassingFault, is_network_error

T = TypeVar("T")
R = TypeVar("R")
#: The type of a source's conditions, such as a ``TypedDict``.
C = TypeVar("C", bound=Mapping[str, Any], default=Any)


class Topics(Protocol):
    """What a source is to listen for. A notification only makes a check due, so it may be wrong or lost."""

    def current(self) -> set[Any]: ...

    def notify(self, topic: Hashable) -> None:
        """Something may have happened. Also call it on subscribing, for whatever happened just before."""

    def follow(self) -> AbstractContextManager[Any]:
        """Gives an ``asyncio.Event`` that is set when topics come or go. ``await it.within(seconds)``."""


class _Clock(Protocol):
    def time(self) -> float: ...


class _Runner(Protocol):
    """What runs a source gives it these. ``Source`` documents them."""

    connection: Any
    options: dict[str, Any]
    on_worker: bool
    hook: Any
    concurrency: int

    @property
    def clock(self) -> _Clock: ...
    def request(self) -> AbstractAsyncContextManager[None]: ...
    def slow_down(self) -> None: ...
    async def in_thread(self, function: Callable[..., T], args: Sequence[Any], asks_airflow: bool) -> T: ...


class Source(Generic[C]):
    """
    Checks conditions on one connection. Override ``check``, and whatever else the backend needs.

    A worker opens a source for each poke. The triggerer opens one for all conditions that have the same
    ``"conn_id"`` and ``"options"``, which are found here as ``connection`` and ``options``.
    """

    #: The most seconds for which the triggerer uses one source. Whatever a source keeps goes with it.
    lifetime: ClassVar[float] = 300.0
    #: The most requests in flight, where that is less than ``[deferral] max_concurrent_requests``.
    max_concurrency: ClassVar[int | None] = None
    #: The least time between two rounds of checks that notifications bring on.
    push_interval: ClassVar[float] = 0.4
    #: A check that was quick and then takes 10 s is cancelled and begun again, unless this is False.
    restarts_checks = True

    def __init__(self, runner: _Runner) -> None:
        self.__runner = runner
        self.connection: Any = runner.connection
        self.options: dict[str, Any] = runner.options
        #: False in the triggerer, where no judge will read an answer's details.
        self.on_worker: bool = runner.on_worker
        #: What the sensor's ``own_hook`` returned. Only ever set on a worker.
        self.sensor_hook: Any = runner.hook
        #: How many requests may be in flight, for sizing a pool.
        self.concurrency: int = runner.concurrency

    # What a backend overrides.

    async def open(self) -> None:
        """Make the client. Import libraries and read files through ``in_thread``."""

    async def close(self) -> None:
        """Release the client. Also called when ``open`` has failed."""

    async def check(self, condition: C) -> Answer:
        """Check one condition. Runs as one ``request``."""
        raise NotImplementedError(f"{type(self).__name__} must override check() or check_many()")

    def batch_key(self, condition: C) -> Hashable | None:
        """Due conditions with the same key go to one call of ``check_many``; with None, alone."""
        return None

    async def check_many(self, conditions: Sequence[C]) -> Sequence[Answer | Exception]:
        """Return one answer or error for each condition. Wrap each round trip in ``request``."""

        async def one(condition: C) -> Answer:
            async with self.request():
                return await self.check(condition)

        return await self.for_each(one, conditions)

    @classmethod
    def lane(cls, condition: C) -> Hashable:
        """
        What a condition is likely to be slow or throttled together with, such as the name of its table.

        Lanes take turns on the connection. This is only a hint, so it may be rough.
        """
        return None

    @classmethod
    def has_effect(cls, condition: C) -> bool:
        """
        Whether a check may change something, as one that claims a row does. A worker asks this.

        Such a check is never shared with another wait, cut short or repeated, and its answer is final.
        """
        return False

    def is_passing(self, error: BaseException) -> bool:
        """Whether waiting may mend the error. True of network errors, unless a certificate was refused."""
        if isinstance(error, PassingFault | LastingFault):
            return isinstance(error, PassingFault)
        return is_network_error(error)

    def needs_new_client(self, error: BaseException) -> bool:
        """Whether a lasting error might go with a new client, though the connection has not changed."""
        return False

    @classmethod
    def push_topic(cls, condition: C) -> Hashable | None:
        """What to listen for on behalf of a condition, where the backend can push."""
        return None

    async def push_listen(self, topics: Topics) -> None:
        """Notify topics until cancelled. After an error it is called again, and polling goes on meanwhile."""

    async def send_once(self, request: Condition) -> Answer:
        """
        Send a request that has an effect, such as submitting or cancelling a job.

        Answer "found" if it was accepted, and "failed" if it was refused or its outcome is unknown. Raise
        only if nothing was sent.
        """
        raise NotImplementedError(f"{type(self).__name__} must override send_once()")

    # What it may call.

    def request(self) -> AbstractAsyncContextManager[None]:
        """Put a round trip under the connection's limits on concurrency, rate and time."""
        return self.__runner.request()

    def slow_down(self) -> None:
        """Halve the request rate of this check's lane, which the server throttles. It recovers by itself."""
        self.__runner.slow_down()

    def current_time(self) -> float:
        """Seconds since the epoch, by the clock that the sensor goes by."""
        return self.__runner.clock.time()

    async def in_thread(self, function: Callable[..., T], *args: Any, asks_airflow: bool = True) -> T:
        """
        Run a blocking call in this source's threads, once one is free. Cancelling leaves it running.

        :param asks_airflow: False is cheaper, for a call that is sure to look up no connection or Variable.
        """
        return await self.__runner.in_thread(function, args, asks_airflow)

    async def require_modules(self, requirement: str, *modules: str) -> None:
        """Import modules off the loop, or fail with the ``pip install`` of the requirement that has them."""
        try:
            await self.in_thread(lambda: [importlib.import_module(module) for module in modules])
        except ImportError as error:
            raise LastingFault(f"{error}. Install it with: pip install '{requirement}'") from None

    async def for_each(
        self, function: Callable[[T], Awaitable[R]], items: Iterable[T]
    ) -> list[R | Exception]:
        """Apply a function to each item, a few at a time, keeping each one's error as its result."""
        results: list[Any] = list(items)
        pending = iter(range(len(results)))

        async def drain() -> None:
            for count, index in enumerate(pending, 1):
                try:
                    results[index] = await function(results[index])
                except Exception as error:
                    results[index] = error
                if count % 50 == 0:  # the function may never yield
                    await asyncio.sleep(0)

        if len(results) <= 1:
            await drain()
        else:
            await asyncio.gather(*(drain() for _ in range(min(len(results), self.__runner.concurrency))))
        return results
