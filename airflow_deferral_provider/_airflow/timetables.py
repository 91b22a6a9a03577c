"""Asks a timetable for its logical dates, as the scheduler does."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any


def for_scheduler(timetable: Any) -> Any:
    """From Airflow 3.2, the timetables of DAG files only describe those that compute dates."""
    if hasattr(timetable, "next_dagrun_info"):
        return timetable
    return pkgutil.resolve_name("airflow.serialization.encoders:coerce_to_core_timetable")(timetable)


def from_cron(expression: str, timezone: Any) -> Any:
    """Both of Airflow's kinds of cron timetable have the same logical dates."""
    from airflow.timetables.trigger import CronTriggerTimetable

    return CronTriggerTimetable(expression, timezone=timezone)


def has_logical_dates(timetable: Any) -> bool:
    """Whether the clock decides the logical dates of its runs."""
    is_partitioned = getattr(timetable, "partitioned", False)
    return bool(timetable.periodic and timetable.can_be_scheduled and not is_partitioned)


def logical_dates(timetable: Any, start_date: datetime) -> Iterator[datetime]:
    """Those of a DAG that catches up from this start date."""
    import pendulum
    from airflow.timetables.base import TimeRestriction

    restriction, last = TimeRestriction(pendulum.instance(start_date), None, catchup=True), None
    while info := timetable.next_dagrun_info(last_automated_data_interval=last, restriction=restriction):
        if not info.data_interval or (last and info.data_interval.start <= last.start):
            return
        last = info.data_interval
        yield last.start


def data_interval(timetable: Any, logical_date: Any) -> tuple[Any, Any]:
    """That of the scheduled run with this logical date, or else that of a run started by hand."""
    from airflow.timetables.base import TimeRestriction

    timetable, only_then = for_scheduler(timetable), TimeRestriction(logical_date, logical_date, catchup=True)
    info = timetable.next_dagrun_info(last_automated_data_interval=None, restriction=only_then)
    interval = (info and info.data_interval) or timetable.infer_manual_data_interval(run_after=logical_date)
    return interval.start, interval.end


def cron_of(timetable: Any) -> tuple[str, str] | None:
    """The expression and time zone of one of Airflow's cron timetables, if those give its logical dates."""
    return (
        None if getattr(timetable, "_interval", None) else (timetable._expression, str(timetable._timezone))
    )


def last_cron_date(timetable: Any, moment: datetime) -> datetime:
    """At or before the moment."""
    import pendulum

    return datetime.fromtimestamp(timetable._align_to_prev(pendulum.instance(moment)).timestamp(), UTC)


def period_of(timetable: Any) -> timedelta | None:
    """Of one of Airflow's delta timetables, if its logical dates are always that far apart."""
    is_steady = isinstance(timetable._delta, timedelta) and not getattr(timetable, "_interval", None)
    return timedelta(seconds=timetable._delta.total_seconds()) if is_steady else None
