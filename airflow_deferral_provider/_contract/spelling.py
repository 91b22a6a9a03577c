"""How every message writes a time."""

from __future__ import annotations

from datetime import UTC, datetime


def spell_time(moment: datetime | float) -> str:
    """A datetime, or seconds since the epoch, as in "2026-03-01 12:00 UTC". Seconds show if there are any."""
    try:
        date = moment.astimezone(UTC) if isinstance(moment, datetime) else datetime.fromtimestamp(moment, UTC)
    except (OverflowError, ValueError):
        return "the end of time"
    precision = "auto" if date.second or date.microsecond else "minutes"
    return f"{date.replace(tzinfo=None).isoformat(' ', precision)} UTC"


def spell_span(seconds: float) -> str:
    minutes, seconds = divmod(max(int(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days} d {hours} h"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min" if minutes else f"{seconds} s"
