"""Gives a value that has been stored as JSON its type back."""

from __future__ import annotations

import copy
from datetime import date, datetime, time, timedelta
from typing import Any

from airflow_deferral_provider._contract import plain


def like(fresh: Any, pinned: Any) -> Any:
    """The pinned value, in the type of the fresh one. JSON forgets subclasses, such as pendulum's."""
    if plain.encode(fresh) == plain.encode(pinned):
        return fresh
    if not isinstance(fresh, type(pinned)) or isinstance(fresh, datetime) != isinstance(pinned, datetime):
        return pinned
    kind: Any = type(fresh)
    if isinstance(pinned, dict):
        same = copy.copy(fresh)
        same.clear()
        same.update({key: like(fresh.get(key), item) for key, item in pinned.items()})
        return same
    if isinstance(pinned, list | tuple):
        models: Any = fresh or [None]
        items = [like(models[min(n, len(models) - 1)], item) for n, item in enumerate(pinned)]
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
