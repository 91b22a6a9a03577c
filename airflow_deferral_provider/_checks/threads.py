"""Threads for blocking calls, which may never return."""

from __future__ import annotations

import asyncio
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from airflow_deferral_provider.sources import PassingFault

T = TypeVar("T")
#: Takes a call's result and its error.
_End = Callable[[Any, BaseException | None], object]


class Threads(ThreadPoolExecutor):
    """
    Runs each call at once, on an idle daemon thread or a new one. Its callers bound their number.

    ``ThreadPoolExecutor`` would keep the process from exiting while a call hangs, and would queue new calls
    behind it in silence. It is the base class only because a loop takes no other as its default.
    """

    def __init__(self) -> None:
        self._started = 0
        self._idle = threading.Semaphore(0)
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], _End] | None] = queue.SimpleQueue()
        self._closed = False

    async def start(
        self, function: Callable[..., T], args: Sequence[Any], asks_airflow: bool
    ) -> asyncio.Future[T]:
        """Returns once the call has a thread. No task waits for it, so one that hangs leaves none behind."""
        call = await _under_asgiref(function, args) if asks_airflow else partial(function, *args)
        # Not run_in_executor, whose two chained futures cost half as much as a quick query.
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()
        self._run(call, lambda *outcome: loop.call_soon_threadsafe(_end, future, *outcome))
        return future

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        self._run(partial(fn, *args, **kwargs), partial(_end, future))
        return future

    def _run(self, function: Callable[[], Any], end: _End) -> None:
        if self._closed:
            raise PassingFault("the client was closed")
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name="deferral", daemon=True).start()
            self._started += 1
        self._calls.put((function, end))

    def shutdown(self, wait: bool = False, *, cancel_futures: bool = False) -> None:
        """Never waits."""
        self._closed = True
        for _ in range(self._started):
            self._calls.put(None)

    def _serve(self) -> None:
        while call := self._calls.get():
            self._call(*call)
            del call

    def _call(self, function: Callable[[], Any], end: _End) -> None:
        result, failure = None, None
        try:
            result = function()
        except BaseException as error:
            # SystemExit would stop the triggerer's loop, and asyncio never delivers a StopIteration.
            is_fit = isinstance(error, Exception) and not isinstance(error, StopIteration)
            failure = error if is_fit else RuntimeError(repr(error))
        # The thread counts as idle before the caller hears, or its next call would start another.
        self._idle.release()
        with suppress(RuntimeError):  # the caller's loop has closed
            end(result, failure)


class _HandsBack(ThreadPoolExecutor):
    """Gives each call back to the caller as its result, and does not run it."""

    def __init__(self) -> None:
        pass

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(partial(fn, *args, **kwargs))
        return future


async def _under_asgiref(function: Callable[..., T], args: Sequence[Any]) -> Callable[[], T]:
    """
    The call as asgiref would run it in a thread, where it hands its requests to Airflow back to this loop.

    From Airflow 3.0 to 3.2.1, a hook that looks up a connection corrupts the triggerer's channel to its
    supervisor, unless it does that and is never cancelled half-way.
    """
    from asgiref.sync import sync_to_async

    wrapped: Any = sync_to_async(function, thread_sensitive=False, executor=_HandsBack())
    call: Callable[[], T] = await wrapped(*args)
    return call


def _end(future: Future[T] | asyncio.Future[T], result: T, error: BaseException | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)


async def off_the_loop(function: Callable[..., T], *args: Any) -> T:
    """``asyncio.to_thread`` without the loop's default executor, which another trigger can fill."""
    return await _in_a_new_thread(function, args, asks_airflow=False)


async def asking_airflow(function: Callable[..., T], *args: Any) -> T:
    """The same, for a call that sends Airflow a request. Cancelling leaves it running."""
    return await _in_a_new_thread(function, args, asks_airflow=True)


async def _in_a_new_thread(function: Callable[..., T], args: Sequence[Any], asks_airflow: bool) -> T:
    thread = Threads()
    call = await thread.start(function, args, asks_airflow)
    call.add_done_callback(lambda _: thread.shutdown())
    await asyncio.wait([call])  # which, if it is cancelled, leaves the call alone
    return call.result()
