"""What our own sensors and adopted ones have in common. DAG files import this, so it imports little."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime, time, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider.sources import arguments

if TYPE_CHECKING:
    from airflow_deferral_provider._airflow.sdk import BaseSensorOperator as _Sensor
    from airflow_deferral_provider._contract.records import Rules
    from airflow_deferral_provider._worker.check import Try
    from airflow_deferral_provider._worker.own_code import OwnCode
    from airflow_deferral_provider._worker.run import WorkerRun
else:
    _Sensor = object  # it is mixed into a sensor, in front of Airflow's classes

Callbacks = Callable[..., Any] | Sequence[Callable[..., Any]] | None
ClockTime = str | time | datetime | None
_CLOCK_TIMES = ("timeout_at", "late_at")


class ManagedSensor(_Sensor):
    """A sensor whose wait is run by this package."""

    #: They are here for a sensor that was adopted after it had been made.
    timeout_at: ClockTime = None
    continue_on_timeout = False
    late_at: ClockTime = None
    late_after: float | timedelta | None = None
    on_late_callback: Callbacks = None
    #: Set by ``deferrable()``. Our own sensors go by it if they are not given ``deferrable``.
    _defers_by_default = False

    __own_code: OwnCode | None = None
    __given: Sequence[str] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if getattr(cls, "_is_wrapped_by_hand", True):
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

    @property
    def _asks_to_defer(self) -> bool:
        return True

    def _do_render_template_fields(
        self, parent: Any, template_fields: Any, context: Any, *args: Any, **kwargs: Any
    ) -> None:
        """Mapped or not, a task gets here once in each run, before Airflow calls any of its hooks."""
        render = partial(
            super()._do_render_template_fields, parent, template_fields, context, *args, **kwargs
        )
        if parent is self and not self.__has_own_code and (self._asks_to_defer or _is_resuming(context)):
            self._deferral_own_code(context, render)
        else:
            render()

    @property
    def __has_own_code(self) -> bool:
        return self.__own_code is not None and self.__own_code.sensor is self  # and not a copy's

    def _deferral_own_code(self, context: Any, render: Callable[[], None] = lambda: None) -> OwnCode:
        from airflow_deferral_provider._worker.own_code import own_code_of

        if self.__own_code is None or not self.__has_own_code:
            self.__own_code = own_code_of(self, context, render)
        return self.__own_code

    def _deferral_try(self, context: Any) -> Try:
        """A new ``Try``, with this sensor's ``Check``."""
        raise NotImplementedError

    def _deferral_run(self, context: Any) -> WorkerRun:
        from airflow_deferral_provider._worker.run import WorkerRun

        own_code = self._deferral_own_code(context)
        return WorkerRun(self._deferral_try(context), own_code)

    def _common_rules(self, **more: Any) -> Rules:
        from airflow_deferral_provider._airflow.class_names import waits_for_a_time
        from airflow_deferral_provider._contract.records import Rules

        late_after = self._limit("late_after")
        return Rules(
            timeout=self.timeout,
            poke_interval=self.poke_interval,
            exponential_backoff=self.exponential_backoff,
            max_wait=self.max_wait.total_seconds() if self.max_wait else None,
            soft_fail=self.soft_fail,
            continue_on_timeout=bool(self._limit("continue_on_timeout")),
            waits_for_a_time=waits_for_a_time(self),
            late_after=None if late_after is None else arguments.seconds("late_after", late_after),
            **more,
        )

    def _set_limits(self, **given: Any) -> None:
        """Takes the arguments that say when a wait is late or over. None stands for one that is not given."""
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


def _is_resuming(context: Any) -> bool:
    from airflow_deferral_provider._airflow.sensors import resume_method

    return resume_method(context.get("ti")) is not None


def failure_as_event(given: dict[str, Any]) -> dict[str, Any]:
    """From what Airflow passes to ``__fail__`` when a trigger has crashed or none has run."""
    lines = masked("".join(given.get("traceback") or ()))
    return {"status": "airflow", "error": given.get("error"), "traceback": lines}
