"""Dates and spans, as messages write them."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta


def spell_date(date: datetime) -> str:
    exact = date.astimezone(UTC).replace(tzinfo=None)
    return f"{exact.isoformat(' ', 'auto' if exact.second or exact.microsecond else 'minutes')} UTC"


def spell_delta(delta: timedelta) -> str:
    """As one would write it in a DAG."""
    size = abs(timedelta(seconds=delta.total_seconds()))
    minutes, seconds = divmod(size.seconds, 60)
    parts = {"days": size.days, "hours": minutes // 60, "minutes": minutes % 60, "seconds": seconds}
    given = [f"{unit}={n}" for unit, n in (parts | {"microseconds": size.microseconds}).items() if n]
    return f"{'-' if delta < timedelta() else ''}timedelta({', '.join(given) or 0})"
