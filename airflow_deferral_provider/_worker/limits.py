"""The arguments that say when a wait is late or over. DAG files import this, so it imports little."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime, time, timedelta
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider.sources import arguments

if TYPE_CHECKING:
    from airflow_deferral_provider._airflow.sdk import BaseSensorOperator as _Sensor
else:
    _Sensor = object  # it is mixed into a sensor, in front of Airflow's classes

Callbacks = Callable[..., Any] | Sequence[Callable[..., Any]] | None
ClockTime = str | time | datetime | None
_CLOCK_TIMES = ("timeout_at", "late_at")


class WithLimits(_Sensor):
    #: They are here for a sensor that was adopted after it had been made.
    timeout_at: ClockTime = None
    continue_on_timeout = False
    late_at: ClockTime = None
    late_after: float | timedelta | None = None
    on_late_callback: Callbacks = None

    __given: Sequence[str] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if hasattr(cls, "template_fields") and getattr(cls, "_is_wrapped_by_hand", True):
            cls._template_the_clock_times()

    @classmethod
    def _template_the_clock_times(cls) -> None:
        """A subclass seldom repeats the template fields of its bases."""
        fields: Any = [cls.template_fields] if isinstance(cls.template_fields, str) else cls.template_fields
        if isinstance(fields, list | tuple):
            more = [name for name in _CLOCK_TIMES if name not in fields and cls._is_our_name(name)]
            cls.template_fields = type(fields)([*fields, *more])

    @classmethod
    def _is_our_name(cls, name: str) -> bool:
        """False if the sensor's own classes mean something else by this attribute."""
        return True

    def _set_limits(self, **given: Any) -> None:
        """None or False stands for an argument that is not given."""
        given = {name: value for name, value in given.items() if value is not None and value is not False}
        vars(self).update(given)
        self.__given = list(given)
        for name in given.keys() & _CLOCK_TIMES:
            if not _is_template(given[name]):
                from airflow_deferral_provider._worker import times

                times.read(name, given[name])
        if "late_after" in given:
            arguments.seconds("late_after", given["late_after"])
        if (goes_on := given.get("continue_on_timeout", False)) not in (True, False):
            raise arguments.refuse("continue_on_timeout", goes_on, "must be True or False")
        if goes_on and self.soft_fail:
            raise ValueError(
                "At a timeout, continue_on_timeout has the task succeed, and soft_fail has it skipped. "
                "Pass soft_fail=False, or leave continue_on_timeout out."
            )
        if not all(map(callable, self._late_callbacks or ())):
            raise ValueError(
                f"on_late_callback must be a function or a list of them, not {self.on_late_callback!r:.200}"
            )

    def _limit(self, name: str) -> Any:
        """One of those arguments, which a cluster policy may also have set."""
        return getattr(self, name) if name in self.__given or self._is_our_name(name) else None

    @property
    def _late_callbacks(self) -> list[Any] | None:
        if (given := self._limit("on_late_callback")) is None:
            return None
        return list(given) if isinstance(given, list | tuple) else [given]

    def _clock_times(self, context: Any) -> dict[str, float]:
        from airflow_deferral_provider._airflow.runs import dag_timezone, due_at
        from airflow_deferral_provider._worker import times

        # Native rendering can make None of a template, which must not switch its limit off.
        names = [name for name in _CLOCK_TIMES if name in self.__given or self._limit(name) is not None]
        return {
            name: times.instant(name, self._limit(name), dag_timezone(self), due_at(context))
            for name in names
        }


def _is_template(value: Any) -> bool:
    """Or something else that Airflow renders, such as the result of another task."""
    return "{" in value if isinstance(value, str) else callable(value) or hasattr(value, "resolve")
