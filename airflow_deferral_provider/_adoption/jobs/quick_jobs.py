"""
Finds the job that ends within ``min_deferral``, so that its task never defers.

The scheduler can fail a task that resumes just after it has deferred. Our own triggers hold their event back
for that long. An official trigger does not, so the worker polls with it first.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from airflow_deferral_provider._checks.environment import environment

POLL_INTERVAL = 2.0
#: For a trigger that waits without ever sleeping.
POLL_TIMEOUT = 20.0


def early_event(new_trigger: Callable[[], Any]) -> Any:
    """The trigger's event. None if the job goes on, or if this worker cannot tell."""
    clock, settings = environment.get().clock, environment.get().load_settings()
    last_poll_at = clock.time() + settings.min_deferral
    # If the trigger crashes, this worker may only lack a library that the triggerer has.
    with suppress(Exception), asyncio.Runner(loop_factory=_LoopWithoutSleep) as runner:
        while clock.time() < last_poll_at:
            clock.sleep_until(min(clock.time() + POLL_INTERVAL, last_poll_at))
            with suppress(_Asleep):
                return runner.run(_poll(new_trigger()))
    return None


async def _poll(trigger: Any) -> Any:
    """Not ``jobs.first_event``, which calls ``cleanup()``."""
    async with asyncio.timeout(POLL_TIMEOUT):
        return (await anext(trigger.run())).payload


class _Asleep(BaseException):
    """Passes by a trigger's ``except Exception``."""


class _LoopWithoutSleep(asyncio.SelectorEventLoop):
    """
    Ends a trigger where it would sleep until its next poll.

    To cancel it or call its ``cleanup()`` could stop the job, or cut a request to the supervisor in half.
    """

    def call_later(self, *args: Any, **kwargs: Any) -> asyncio.TimerHandle:  # type: ignore[override]
        if sys._getframe(1).f_code is asyncio.sleep.__code__:  # noqa: SLF001
            raise _Asleep
        return super().call_later(*args, **kwargs)

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        """It would only report the sessions that ``cleanup()`` closes."""
