"""The logical dates of a DAG's runs, for the schedules that fix them in advance."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

import pendulum

from airflow_deferral_provider._airflow.timetables import for_scheduler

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
        if not getattr(timetable, "_interval", None):
            return Cron(timetable._expression, str(timetable._timezone), timetable)
    # Without catchup, the phase depends on when the DAG was switched on.
    if cls.__name__ in ("DeltaDataIntervalTimetable", "DeltaTriggerTimetable") and dag.catchup:
        timetable = for_scheduler(dag.timetable)
        if (
            isinstance(timetable._delta, timedelta)
            and dag.start_date
            and not getattr(timetable, "_interval", None)
        ):
            period = timedelta(seconds=timetable._delta.total_seconds())
            return Every(period, timedelta(seconds=dag.start_date.timestamp()) % period)
    return None


@cache
def _latest(cron: Cron, moment: datetime) -> datetime:
    return datetime.fromtimestamp(cron.timetable._align_to_prev(pendulum.instance(moment)).timestamp(), UTC)
