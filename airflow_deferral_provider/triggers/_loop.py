"""What all triggers on one event loop share."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from weakref import WeakKeyDictionary

from airflow_deferral_provider._pace import RateLimit
from airflow_deferral_provider._watcher import Wait, Watcher
from airflow_deferral_provider.sources._answer import Answer, Condition, Fault
from airflow_deferral_provider.sources._base import Source
from airflow_deferral_provider.triggers._shared_source import SharedSource

#: Log lines and events per second. A flood of either can deadlock the Airflow 3 triggerer.
_OUTPUT_RATE = 400.0
_output_limits: WeakKeyDictionary[asyncio.AbstractEventLoop, RateLimit] = WeakKeyDictionary()


def watch(
    source: type[Source], condition: Condition, interval: Callable[[], float]
) -> AbstractContextManager[Wait[Answer | Fault]]:
    conn_id, options = condition.get("conn_id"), condition.get("options") or {}
    group = id(source), conn_id, json.dumps(options, sort_keys=True)
    return Watcher.current().watch(group, lambda: SharedSource(source, conn_id, options), condition, interval)


async def turn_to_write() -> None:
    loop = asyncio.get_running_loop()
    if loop not in _output_limits:
        _output_limits[loop] = RateLimit(_OUTPUT_RATE)
    await _output_limits[loop].turn()
