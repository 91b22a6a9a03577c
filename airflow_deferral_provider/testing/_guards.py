"""Fails a test for what would go wrong only on a real Airflow."""

from __future__ import annotations

import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from airflow_deferral_provider._contract.plain import is_plain


def stored(what: str, value: Any) -> Any:
    """The value as Airflow would give it back."""
    # Airflow's own timer stores a datetime, which all its serializers keep.
    parts = value.values() if isinstance(value, dict) else [value]
    if not all(isinstance(part, datetime) or is_plain(part) for part in parts):
        raise AssertionError(f"{what} would not come back from JSON unchanged: {value!r}")
    return copy.deepcopy(value)


@contextmanager
def no_blocking() -> Iterator[None]:
    """In debug mode, asyncio logs each step that keeps the loop too long."""
    slow: list[str] = []

    def note(record: logging.LogRecord) -> bool:
        if str(record.msg).startswith("Executing"):
            slow.append(record.getMessage())
        return record.levelno >= logging.WARNING

    logger = logging.getLogger("asyncio")
    logger.addFilter(note)
    try:
        yield
    finally:
        logger.removeFilter(note)
    if slow:
        raise AssertionError(f"the trigger blocked its event loop: {slow[0]}")
