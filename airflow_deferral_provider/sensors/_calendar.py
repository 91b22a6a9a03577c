"""Counts back from a DAG's logical date, so that a day before 06:00 is 06:00 even when the clocks change."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from typing import Any

from airflow_deferral_provider._airflow import timetables
from airflow_deferral_provider._airflow.runs import dag_timezone

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
#: So many of a DAG's earlier runs, at most, show at what times of day it runs.
_SAMPLE_SPAN, _SAMPLE_RUNS = timedelta(days=93), 2000


def earlier_by(span: timedelta, moment: datetime, sensor: Any) -> datetime:
    """Months and whole days count by the calendar of the sensor's DAG, and the rest as time that passes."""
    import pendulum

    wall = _time_on_the_wall(moment, sensor)
    same_in_utc = pendulum.instance(wall.replace(tzinfo=UTC))  # only pendulum's dates take months
    length = timedelta(seconds=same_in_utc.timestamp() - (same_in_utc - span).timestamp())
    if days := int(length / _DAY) * _DAY:
        # Airflow runs a time that the clocks repeat the second time.
        moment = max((wall - days).replace(fold=fold).astimezone(UTC) for fold in (0, 1))
    return moment - (length - days)


def _time_on_the_wall(moment: datetime, sensor: Any) -> datetime:
    """Airflow runs a time that the clocks skip an hour late, so 03:30 may stand for 02:30."""
    zone = dag_timezone(sensor)
    # Python's own datetime, unlike pendulum's, does its sums by the clock on the wall.
    now, hour_ago = (datetime.fromtimestamp(moment.timestamp() - ago, zone) for ago in (0, 3600))
    if (skipped := hour_ago + _HOUR) >= now or not sensor.has_dag():
        return now
    timetable = timetables.for_scheduler(sensor.dag.timetable)
    if not timetables.has_logical_dates(timetable):
        return now
    earlier = takewhile(lambda run: run < moment, timetables.logical_dates(timetable, moment - _SAMPLE_SPAN))
    usual = {run.astimezone(zone).time() for run in islice(earlier, _SAMPLE_RUNS)}
    return skipped if skipped.time() in usual and now.time() not in usual else now
