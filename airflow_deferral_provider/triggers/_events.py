"""The events that a trigger sends. Airflow stores and logs them, so they are small and hold no secret."""

from __future__ import annotations

import json
from typing import Any

from airflow_deferral_provider._secrets import masked

VERSION = 1
MAX_VALUE_BYTES = 16 * 1024


def found(value: Any) -> dict[str, Any]:
    """The condition held. Unless the value is ``complete``, the worker reads it again."""
    safe = masked(_shrunk(value))
    # As text: Airflow's serializers take some keys, such as "__type", for their own.
    return {"version": VERSION, "status": "found", "json": json.dumps(safe), "complete": safe == value}


def recheck(error: str | None, outage_since: float | None) -> dict[str, Any]:
    """A worker should poke. ``error`` is why the trigger's last check had no answer, if it had none."""
    return {"version": VERSION, "status": "recheck", "error": error, "outage_since": outage_since}


def doubt(fingerprint: str | None) -> dict[str, Any]:
    """A recheck, because the trigger may not see what a worker does. It saw what has this fingerprint."""
    return {**recheck(None, None), "foreign": True, "foreign_fingerprint": fingerprint}


def arrival(item: dict[str, Any]) -> Any:
    """An asset event's payload."""
    return masked(_shrunk(item))


def classpath(trigger: object) -> str:
    """Ours are stored under their public name, which leaves their modules free to move."""
    module = type(trigger).__module__
    return f"{__package__ if module.startswith(f'{__package__}.') else module}.{type(trigger).__qualname__}"


def _shrunk(value: Any) -> Any:
    if len(json.dumps(value)) <= MAX_VALUE_BYTES:
        return value
    if isinstance(value, list):
        return _shrunk(value[: len(value) // 2])
    if isinstance(value, dict):
        share = MAX_VALUE_BYTES // len(value)
        small = {key: item if len(json.dumps(item)) <= share else None for key, item in value.items()}
        return small if len(json.dumps(small)) <= MAX_VALUE_BYTES else None
    return None
