"""Reads ``timeout_at`` and ``late_at``: an instant, or a time of day that counts from when a run was due."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider._airflow.runs import zone_of
from airflow_deferral_provider.sources import LastingFault, arguments

_TEXT = re.compile(
    r"(?:(?P<day>\d{4}-\d\d-\d\d)[ T]+)?(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d+)?)?|(?= ?[ap]\.?m))"
    r" ?(?:(?P<half>[ap])\.?m\b\.?)? *(?P<zone>[a-z+-]\S*)?",
    re.IGNORECASE,
)
#: Texts that could mean two times, and why.
_AMBIGUOUS = {
    r"\d{4}-\d\d-\d\d|\d{8}": "could mean the start of that day or its end. Add a time of day",
    r"\d+(\.\d+)?": 'could mean a time of day or a duration. Write a time as "06:00"',
    r"\d\d?[/.-]\d\d?[/.-]\d+\b.*": "could have the day or the month first. Begin a date with its year",
}
_EXPECTED = 'is no time of day such as "06:00", and no instant such as "2026-01-31 06:00+01:00"'


def read(name: str, value: Any) -> time | datetime:
    """Raises a ``LastingFault`` that says what is wrong with the value."""
    if isinstance(value, time | datetime):
        return value
    if isinstance(value, timedelta):
        raise _refuse(name, value, "is a duration. Give that to timeout or late_after")
    text = str(arguments.present(name, value)).strip()
    for pattern, why in _AMBIGUOUS.items():
        if re.fullmatch(pattern, text):
            raise _refuse(name, value, why)
    try:
        if (parts := _TEXT.fullmatch(text)) is None:
            return datetime.fromisoformat(text)
        of_day = time.fromisoformat(f"{_hour(parts):02}{parts['rest']}").replace(tzinfo=_zone(name, parts))
        return datetime.combine(date.fromisoformat(parts["day"]), of_day) if parts["day"] else of_day
    except ValueError:
        raise _refuse(name, value, _EXPECTED) from None


def instant(name: str, value: Any, zone: tzinfo, due: datetime | None) -> float:
    """In seconds since the epoch. ``zone`` is for a value that has none."""
    given = read(name, value)
    if isinstance(given, datetime):
        if given.tzinfo and isinstance(value, datetime):
            return given.timestamp()
        zone = given.tzinfo or zone
        first, *again = _instants(given.date(), given.time(), zone)
        if again:
            raise _refuse(name, value, f"the clocks of {zone} show twice. Add its offset from UTC")
        return first
    if due is None:
        raise _refuse(
            name, value, "counts from when the run was due, but the task's context does not say that"
        )
    zone = zone_of(given, zone)
    day = datetime.fromtimestamp(due.timestamp(), zone).date()
    coming = _instants(day, given, zone) + _instants(day + timedelta(days=1), given, zone)
    return next(each for each in coming if each >= due.timestamp())


def _instants(day: date, of_day: time, zone: tzinfo) -> list[float]:
    """Two if the clocks repeat that time. One that they skip comes an hour late, as it does in Airflow."""
    first, second = (datetime.combine(day, of_day, zone).replace(fold=fold).timestamp() for fold in (0, 1))
    return [first, second] if second > first else [first]


def _hour(parts: re.Match[str]) -> int:
    """Refuses 24, which Python 3.14 would take for the start of the day."""
    half = parts["half"]
    text, form = (f"{parts['hour']} {half}m", "%I %p") if half else (parts["hour"], "%H")
    return datetime.strptime(text, form).hour


def _zone(name: str, parts: re.Match[str]) -> tzinfo | None:
    if (zone := parts["zone"]) is None:
        return None
    if zone.upper() in ("Z", "UTC", "GMT"):
        return UTC
    if zone[0] in "+-":
        return time.fromisoformat(f"00:00{zone}").tzinfo
    if "/" in zone:
        with suppress(KeyError, OSError, ValueError):
            return ZoneInfo(zone)
    why = f"has the zone {zone}. That is unknown, or may have several meanings. Write +01:00 or Europe/Paris"
    raise _refuse(name, parts[0], why)


def _refuse(name: str, value: Any, why: str) -> LastingFault:
    return LastingFault(f"{name} is {masked(value)!r:.200}, which {why}")
