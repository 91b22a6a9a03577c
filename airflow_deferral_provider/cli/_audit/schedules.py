"""The logical dates of a DAG's runs, for the schedules that fix them in advance."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

from airflow_deferral_provider._airflow.timetables import cron_of, for_scheduler, last_cron_date, period_of

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Cron:
    expression: str
    timezone: str
    timetable: Any = field(compare=False)

    def latest(self, moment: datetime) -> datetime:
        """The last logical date at or before this moment."""
        return _latest(self, moment)


@dataclass(frozen=True)
class Every:
    period: timedelta
    phase: timedelta

    def latest(self, moment: datetime) -> datetime:
        return moment - (moment - _EPOCH - self.phase) % self.period


Schedule = Cron | Every


def schedule_of(dag: Any) -> Schedule | None:
    """None where runs may come at any time: by hand, by assets, or by a timetable of the user's own."""
    cls = type(dag.timetable)
    if not cls.__module__.startswith("airflow."):
        return None
    if cls.__name__ in ("CronDataIntervalTimetable", "CronTriggerTimetable"):
        timetable = for_scheduler(dag.timetable)
        if cron := cron_of(timetable):
            return Cron(*cron, timetable)
    # Without catchup, the phase depends on when the DAG was switched on.
    if cls.__name__ in ("DeltaDataIntervalTimetable", "DeltaTriggerTimetable") and dag.catchup:
        period = period_of(for_scheduler(dag.timetable))
        if period and dag.start_date:
            return Every(period, timedelta(seconds=dag.start_date.timestamp()) % period)
    return None


@cache
def _latest(cron: Cron, moment: datetime) -> datetime:
    return last_cron_date(cron.timetable, moment)
