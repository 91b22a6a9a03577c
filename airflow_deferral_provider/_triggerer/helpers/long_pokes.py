"""
Pokes that outlast their trigger. Cut off half-way, one might lose what it has taken.

So its task goes back to a worker, which waits for it, and the triggerer says in an XCom how it is getting on.
"""

from __future__ import annotations

import asyncio
import contextvars
import itertools
import json
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from airflow_deferral_provider._airflow import triggerer, xcoms
from airflow_deferral_provider._airflow.dag_files import DagFile
from airflow_deferral_provider._checks import poke_request, sealing
from airflow_deferral_provider._checks.poke_request import PokeRequest
from airflow_deferral_provider._checks.threads import asking_airflow, off_the_loop
from airflow_deferral_provider._contract import events, memory
from airflow_deferral_provider._contract.plain import fingerprint
from airflow_deferral_provider.sources import Answer

#: A poke may be hung only because of where it runs. But it gets this long, even if the deadline has passed.
LEAST_PATIENCE = 300.0

#: The loop keeps only weak references to its tasks, and these outlive their source.
_running: dict[asyncio.Task[None], DagFile] = {}


def count() -> Counter[DagFile]:
    return Counter(_running.values())


def let_finish(
    poke: asyncio.Task[Answer], request: PokeRequest, max_outage: float, *, is_overdue: bool
) -> events.StillPoking:
    event = events.StillPoking(sealing.new_key(), is_overdue)
    passed_on = json.loads(request.passed_on)
    patience = max(min(max_outage, passed_on["deadline"] - time.time()), LEAST_PATIENCE)
    following = _follow(poke, request.ti, event.key, passed_on["effect_key"], patience)
    _running[task := asyncio.create_task(following, context=contextvars.Context())] = request.file
    task.add_done_callback(_running.pop)
    return event


async def _follow(poke: asyncio.Task[Answer], ti: Any, key: str, trys_key: str, patience: float) -> None:
    record, event = {"of": fingerprint(key)}, None
    try:
        with suppress(Exception):  # whatever has gone wrong, the worker pokes
            async with asyncio.timeout(patience):
                for number in itertools.count():
                    await _write(ti, record | {"alive": number})
                    await asyncio.wait([poke], timeout=poke_request.SIGN_OF_LIFE)
                    if poke.done() or await asking_airflow(_is_over, ti, trys_key):
                        break
            event = poke.result().value
    finally:
        poke.cancel()
    token = await off_the_loop(sealing.encrypt, json.dumps(event).encode(), key)
    for _ in range(3):
        if await _write(ti, record | {"event": token}):
            return
        await asyncio.sleep(poke_request.SIGN_OF_LIFE)


async def _write(ti: Any, record: dict[str, Any]) -> bool:
    with suppress(Exception):
        await asking_airflow(xcoms.write, ti, poke_request.LONG_POKE_KEY, record)
        return True
    return False


def _is_over(ti: Any, trys_key: str) -> bool:
    """True only if Airflow says that the try has been cleared, marked or killed."""
    with suppress(Exception):
        if triggerer.state_of(ti) not in ("deferred", "scheduled", "queued", "running"):
            return True
        return bool((triggerer.read_xcom(ti, memory.XCOM_KEY) or {}).get("effect_key") != trys_key)
    return False
