from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime, time, timedelta
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider._airflow.runs import dag_timezone, zone_of
from airflow_deferral_provider._backends import descriptions
from airflow_deferral_provider.sensors._context import date_of_run
from airflow_deferral_provider.sensors.base import BaseDeferrableSensor
from airflow_deferral_provider.sources import arguments

if TYPE_CHECKING:
    from airflow_deferral_provider._airflow.sdk import Context
    from airflow_deferral_provider._backends.conditions import ClockCondition


class _ClockSensor(BaseDeferrableSensor):
    source_class = "airflow_deferral_provider._backends.clock:ClockSource"
    target_datetime: datetime

    def condition(self) -> ClockCondition:
        return {"moment": self.target_datetime.isoformat()}

    def describe(self) -> str:
        return descriptions.moment(self.target_datetime)


class TimeSensor(_ClockSensor):
    """
    Waits until a time of day, on the day on which the try began. It returns that instant in UTC as ISO 8601.

    :param target_time: a time of day. Without a zone, it is in the DAG's.
    :param start_from_trigger: ignored.
    :param end_from_trigger: ignored.
    :param trigger_kwargs: ignored.
    """

    pinned_fields: Sequence[str] = ("target_time",)

    def __init__(
        self,
        *,
        target_time: time,
        start_from_trigger: bool = False,
        end_from_trigger: bool = False,
        trigger_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(target_time, time):
            raise arguments.refuse("target_time", target_time, "must be a time, such as datetime.time(6, 30)")
        self.target_time = target_time
        self.end_from_trigger = end_from_trigger
        self._aim_at_day_of(datetime.now(UTC))

    def read_context(self, context: Context, started_at: datetime) -> None:
        self._aim_at_day_of(started_at)

    def _aim_at_day_of(self, moment: datetime) -> None:
        zone = zone_of(self.target_time, dag_timezone(self))
        self.target_datetime = datetime.combine(moment.astimezone(zone), self.target_time, zone).astimezone(
            UTC
        )


class TimeDeltaSensor(_ClockSensor):
    """
    Waits until some time after the end of the run's data interval, or after ``run_after`` if it has none.
    It returns that instant in UTC as ISO 8601.

    :param delta: a timedelta, or a whole number of minutes.
    :param end_from_trigger: ignored.
    """

    template_fields: Sequence[str] = ("delta",)

    def __init__(
        self, *, delta: timedelta | int | str, end_from_trigger: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.delta = delta
        self.end_from_trigger = end_from_trigger

    def read_context(self, context: Context, started_at: datetime) -> None:
        base = self._derive_base_time(context)
        try:
            moment = base + self._resolve_delta()
        except (ValueError, TypeError, OverflowError):
            raise arguments.refuse(
                "delta", self.delta, "must be a timedelta or a number of minutes"
            ) from None
        self.target_datetime = arguments.instant("delta", moment)

    # These have the official names, because subclasses override them.

    def _derive_base_time(self, context: Context) -> datetime:
        return date_of_run(context, "data_interval_end")

    def _resolve_delta(self) -> Any:
        # Before it took minutes, the official sensor took whatever can be added to a time.
        return timedelta(minutes=int(self.delta)) if isinstance(self.delta, int | float | str) else self.delta
