from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider._backends import descriptions
from airflow_deferral_provider.sensors.base import BaseDeferrableSensor
from airflow_deferral_provider.sources import arguments, spell_time

if TYPE_CHECKING:
    from airflow_deferral_provider._airflow.sdk import Context
    from airflow_deferral_provider._backends.conditions import ClockCondition


class DateTimeSensor(BaseDeferrableSensor):
    """
    Waits until an instant, and returns it in UTC as ISO 8601.

    :param target_time: a datetime or a string. Without a zone, it is in ``[core] default_timezone``.
    :param start_from_trigger: ignored.
    :param end_from_trigger: ignored.
    :param trigger_kwargs: ignored.
    """

    template_fields: Sequence[str] = ("target_time",)
    source_class = "airflow_deferral_provider._backends.clock:ClockSource"

    def __init__(
        self,
        *,
        target_time: str | datetime,
        start_from_trigger: bool = False,
        end_from_trigger: bool = False,
        trigger_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.target_time = target_time
        self._has_warned = False
        self._first_day = datetime.now(UTC).date()

    def read_context(self, context: Context, started_at: datetime) -> None:
        self._first_day = started_at.date()

    @property
    def _has_no_date(self) -> bool:
        return bool(re.fullmatch(r"\s*\d\d?:\d\d\S*\s*", str(self.target_time)))

    @property
    def _moment(self) -> datetime:
        dated = (
            f"{self._first_day} {str(self.target_time).strip()}" if self._has_no_date else self.target_time
        )
        return arguments.instant("target_time", dated)

    def condition(self) -> ClockCondition:
        if self._has_no_date and not self._has_warned:
            self._has_warned = True
            self.log.warning(
                "target_time=%r has no date, so it is read as %s, on the try's first day in UTC. "
                "Put the date in front, as in '{{ ds }} 06:00'.",
                self.target_time,
                spell_time(self._moment),
            )
        return {"moment": self._moment.isoformat()}

    def describe(self) -> str:
        return descriptions.moment(self._moment)
