from __future__ import annotations

import inspect
from collections.abc import Awaitable
from functools import partial
from typing import Any

from airflow_deferral_provider._airflow.sdk import PokeReturnValue
from airflow_deferral_provider._backends.database import errors as database_errors
from airflow_deferral_provider.sources import Answer, Condition, LastingFault, PassingFault, Source, decode


class FunctionSource(Source):
    """Condition: ``{"kwargs"}``. The sensor brings the function as its hook, so no trigger runs this."""

    async def check(self, condition: Condition) -> Answer:
        call = partial(self.sensor_hook, **decode(condition["kwargs"]))
        result = call() if inspect.iscoroutinefunction(self.sensor_hook) else await self.in_thread(call)
        if inspect.isawaitable(result):
            result = await _awaited(result)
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


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    try:
        return await awaitable
    except SystemExit as error:  # it would stop the loop, and with that the process
        raise RuntimeError(repr(error)) from None
