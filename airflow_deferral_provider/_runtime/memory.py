"""
Keeps a try's state in an XCom, which survives every kind of resume and is cleared with the try.

The arguments of ``defer()`` would not do: Airflow drops them when a trigger times out, and in ``dags test``.
"""

from __future__ import annotations

import copy
import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Any

from airflow_deferral_provider._airflow import triggerer, xcoms
from airflow_deferral_provider._contract import plain
from airflow_deferral_provider._contract.records import TryState
from airflow_deferral_provider._runtime.secrets import can_store

XCOM_KEY = "deferral_state"
VERSION = 1


def save(ti: Any, state: TryState) -> None:
    if ti:
        stored = {"version": VERSION, "try_number": getattr(ti, "try_number", None), **state._asdict()}
        stored["warned_of_folder"] = stored.pop("warned_of_doubt")
        if xcoms.is_airflows_own(ti):
            xcoms.write(ti, XCOM_KEY, stored)  # an XCom backend would make a new object at each deferral
        else:
            ti.xcom_push(key=XCOM_KEY, value=json.dumps(stored))


def load(ti: Any) -> TryState | None:
    if not ti:
        return None
    map_index = -1 if ti.map_index is None else ti.map_index
    stored = xcoms.read(ti, XCOM_KEY) if xcoms.is_airflows_own(ti) else None
    if not isinstance(stored, Mapping):  # up to 0.2.0, it went through the XCom backend
        stored = _parsed(ti.xcom_pull(task_ids=ti.task_id, key=XCOM_KEY, map_indexes=map_index))
    if not isinstance(stored, Mapping):
        return None
    known = {name: stored[name] for name in TryState._fields if name in stored}
    known.setdefault("started_work", "job_id" in stored["arguments"])  # 0.1.0 did not store it
    return TryState(**known, warned_of_doubt=stored.get("warned_of_folder", False))


def try_is_deferred(ti: Any) -> bool:
    """For a trigger: True only if Airflow says that its try, and not a later one, is still deferred."""
    is_deferred = False
    with suppress(Exception):
        if is_deferred := triggerer.is_deferred(ti):
            return bool(_parsed(triggerer.read_xcom(ti, XCOM_KEY))["try_number"] == ti.try_number)
    return is_deferred


def _parsed(stored: Any) -> Any:
    """Some XCom backends have parsed it already."""
    return json.loads(stored) if isinstance(stored, str | bytes) else stored


def pin(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the values that can be stored, as JSON."""
    encoded = {name: plain.encode(value) for name, value in values.items()}
    return {name: value for name, value in encoded.items() if can_store(name, value)}


def restore(sensor: object, pinned: Mapping[str, Any]) -> None:
    """Go back to the first run's values: Airflow has rendered the templates afresh."""
    for name, value in pinned.items():
        setattr(sensor, name, _like(getattr(sensor, name, None), plain.decode(value)))


def _like(fresh: Any, pinned: Any) -> Any:
    """The pinned value, in the type of the fresh one. JSON forgets subclasses, such as pendulum's."""
    if plain.encode(fresh) == plain.encode(pinned):
        return fresh
    if not isinstance(fresh, type(pinned)) or isinstance(fresh, datetime) != isinstance(pinned, datetime):
        return pinned
    kind: Any = type(fresh)
    if isinstance(pinned, dict):
        same = copy.copy(fresh)
        same.clear()
        same.update({key: _like(fresh.get(key), item) for key, item in pinned.items()})
        return same
    if isinstance(pinned, list | tuple):
        models: Any = fresh or [None]
        items = [_like(models[min(n, len(models) - 1)], item) for n, item in enumerate(pinned)]
        return getattr(kind, "_make", kind)(items)
    if isinstance(pinned, datetime) and pinned.tzinfo:
        return kind.fromtimestamp(pinned.timestamp(), getattr(fresh, "tzinfo", None) or pinned.tzinfo)
    if isinstance(pinned, time):  # its text has no offset if that depends on the day
        return kind.fromisoformat(pinned.isoformat()).replace(tzinfo=pinned.tzinfo or fresh.tzinfo)
    if isinstance(pinned, date):
        return kind.fromisoformat(pinned.isoformat())
    if isinstance(pinned, timedelta):
        return kind(seconds=pinned.total_seconds())
    return pinned if kind in (type(pinned), bool) else kind(pinned)
