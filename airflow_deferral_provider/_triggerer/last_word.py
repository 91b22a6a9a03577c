"""
Keeps what a check that has an effect has found, in case Airflow does not deliver the trigger's event.

When somebody wakes a task by hand, Airflow cancels its trigger and drops any event that is on its way. So the
check in flight is allowed to end, and the event is left in an XCom, which the task's worker waits for.
"""

from __future__ import annotations

import asyncio
import contextvars
import json
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from airflow_deferral_provider._airflow import xcoms
from airflow_deferral_provider._checks import poke_request, sealing
from airflow_deferral_provider._checks.rates import turn_to_write
from airflow_deferral_provider._checks.threads import asking_airflow, off_the_loop
from airflow_deferral_provider._contract.plain import fingerprint

Stored = dict[str, Any]

#: A triggerer that is shutting down cancels its triggers too. It is gone by then, and writes nothing.
_PAUSE = 1.0
#: Later than this, no worker is still waiting.
_PATIENCE = 300.0

#: The loop keeps only weak references to its tasks, and these outlive their trigger.
_writing: set[asyncio.Task[None]] = set()


async def keeping(
    watch: Coroutine[Any, Any, Stored], wind_up: Callable[[], bool], ti: Any, key: str
) -> Stored:
    """
    Returns the event that ``watch`` comes to.

    :param wind_up: makes it come to one soon. False if it has not begun to check, and can be cancelled.
    """
    watching = asyncio.create_task(watch)
    try:
        stored = await asyncio.shield(watching)
    except asyncio.CancelledError:
        if not watching.cancelling():  # or the whole loop is closing
            if not wind_up():
                watching.cancel()
            _in_the_background(_write_when_done(watching, ti, key))
        raise
    if stored["status"] != "recheck":
        _in_the_background(_write(stored, ti, key))
    return stored


def _in_the_background(work: Coroutine[Any, Any, None]) -> None:
    _writing.add(task := asyncio.create_task(work, context=contextvars.Context()))
    task.add_done_callback(_writing.discard)


async def _write_when_done(watching: asyncio.Task[Stored], ti: Any, key: str) -> None:
    try:
        await asyncio.sleep(_PAUSE)
        await asyncio.wait([watching], timeout=_PATIENCE)
    finally:
        was_cut_off = watching.cancel() or watching.cancelled()
    await _write(None if was_cut_off else watching.result(), ti, key)


async def _write(stored: Stored | None, ti: Any, key: str) -> None:
    with suppress(Exception):  # the worker then pokes, once it has waited in vain
        token = await off_the_loop(sealing.encrypt, json.dumps(stored).encode(), key)
        await turn_to_write()
        record = {"of": fingerprint(key), "event": token}
        await asking_airflow(xcoms.write, ti, poke_request.LAST_WORD_KEY, record)
