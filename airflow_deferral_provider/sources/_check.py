from __future__ import annotations

import inspect
import logging
import pkgutil
import time
import types
from collections.abc import Awaitable, Generator
from functools import partial
from typing import Any

from airflow_deferral_provider._airflow.sdk import PokeReturnValue
from airflow_deferral_provider.sources import Answer, Condition, LastingFault, PassingFault, Source, decode
from airflow_deferral_provider.sources._database import errors as database_errors

log = logging.getLogger(__name__)

#: As for Airflow's own "async thread was blocked", which names no culprit.
MAX_STEP = 0.2


class FunctionSource(Source):
    """
    Condition: ``{"options": {"check": name}, "kwargs"}``.

    The sensor brings the function. Only a trigger that 0.1.0 stored imports it, by ``"module:name"``.
    """

    _warned = False

    async def open(self) -> None:
        self._function = self.sensor_hook or await self.in_thread(pkgutil.resolve_name, self.options["check"])

    async def check(self, condition: Condition) -> Answer:
        call = partial(self._function, **decode(condition["kwargs"]))
        result = call() if inspect.iscoroutinefunction(self._function) else await self.in_thread(call)
        if inspect.isawaitable(result):
            result = await self._timed(result)
        value = result.xcom_value if isinstance(result, PokeReturnValue) else result
        if not result:
            return Answer.not_yet("the check is false", shown=None if isinstance(result, bool) else value)
        return Answer.found(value)

    def is_passing(self, error: BaseException) -> bool:
        """A check often uses a database's hook, whose driver does not say that it was the socket."""
        verdict = (
            None if isinstance(error, PassingFault | LastingFault) else database_errors.looks_passing(error)
        )
        return super().is_passing(error) if verdict is None else verdict

    @types.coroutine
    def _timed(self, awaitable: Awaitable[Any]) -> Generator[Any, Any, Any]:
        """Await it, timing each stretch for which it keeps the loop to itself."""
        steps = awaitable.__await__()
        resume = partial(steps.send, None)
        while True:
            began = time.monotonic()
            try:
                awaited = resume()
            except StopIteration as stop:
                return stop.value
            except SystemExit as error:  # would stop the triggerer's loop
                raise RuntimeError(repr(error)) from None
            finally:
                self._warn_if_slow(time.monotonic() - began)
            try:
                resume = partial(steps.send, (yield awaited))
            except BaseException as error:
                resume = partial(steps.throw, error)

    def _warn_if_slow(self, seconds: float) -> None:
        if seconds > MAX_STEP and not self.on_worker and not self._warned:
            self._warned = True
            log.warning(
                "The check %s blocked the triggerer's event loop for %.1f s, which delays every trigger. "
                "Make it a plain function, which runs in a thread, or await its I/O.",
                self.options["check"],
                seconds,
            )
