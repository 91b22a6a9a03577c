"""Which runs another DAG's schedule gives it before a moment."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo
from itertools import islice
from typing import Any

from airflow_deferral_provider._airflow import timetables
from airflow_deferral_provider._backends.conditions import MAX_RUNS
from airflow_deferral_provider.sources import LastingFault, arguments, spell_time

#: Far enough for a schedule that runs on 29 February.
_LONGEST_LOOK_BACK = timedelta(days=9 * 366)
#: A run whose time of day is skipped by the clocks comes late. It is only seen by starting before that.
_RUN_UP = timedelta(hours=2)


def timetable_of(schedule: Any, timezone: tzinfo) -> Any:
    try:
        is_cron = isinstance(schedule, str)
        timetable = timetables.from_cron(schedule.strip(), timezone) if is_cron else schedule
        timetable = timetables.for_scheduler(timetable)
        timetable.validate()
    except Exception:
        raise arguments.refuse(
            "external_schedule", schedule, "must be a cron string or a timetable"
        ) from None
    if not timetables.has_logical_dates(timetable):
        raise arguments.refuse(
            "external_schedule",
            type(schedule).__name__,
            "must have logical dates that go by the clock, unlike runs on assets, by hand or in partitions",
        )
    return timetable


def latest_run(timetable: Any, moment: datetime) -> datetime:
    span = timedelta(minutes=1)
    while not (last := deque(_runs(timetable, moment - span, moment), maxlen=1)):
        if span > _LONGEST_LOOK_BACK:
            raise LastingFault(f"external_schedule has no run at or before {spell_time(moment)}")
        span *= 2
    return last[0]


def runs_within(timetable: Any, after: datetime, moment: datetime) -> list[datetime]:
    runs = list(islice(_runs(timetable, after, moment), MAX_RUNS + 1))
    # With no run to wait for, the task succeeds. That is right for a weekend, but not for every day.
    if not runs and not next(timetables.logical_dates(timetable, moment - _LONGEST_LOOK_BACK), None):
        raise LastingFault("external_schedule has no runs with a logical date")
    return runs


def _runs(timetable: Any, after: datetime, until: datetime) -> Iterator[datetime]:
    # No fixed schedule has a run at this microsecond, so one that does is counting from its start.
    start = (after - _RUN_UP).replace(microsecond=1)
    for date in timetables.logical_dates(timetable, start):
        if date.microsecond == start.microsecond:
            raise LastingFault(
                "The dates of external_schedule depend on when its DAG started. Give them as a cron string."
            )
        if date > until:
            return
        if date > after:
            yield date
