"""The class that makes a sensor that is not ours defer."""

from __future__ import annotations

import json
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from airflow_deferral_provider._adoption.classifier import (
    gives_up_its_trigger,
    is_vouched_for,
    why_an_adopted_sensor_stays,
)
from airflow_deferral_provider._airflow.sdk import BaseSensorOperator
from airflow_deferral_provider._airflow.sensors import switches_of
from airflow_deferral_provider._worker.limits import Callbacks, ClockTime
from airflow_deferral_provider._worker.sensor import ManagedSensor, failure_as_event

if TYPE_CHECKING:
    from airflow_deferral_provider._airflow.sdk import Context
    from airflow_deferral_provider._worker.check import Try


#: Airflow stores this name.
RESUME_METHOD = "_deferral_resume"


class _Resume(NamedTuple):
    event: Any


class Adopted(ManagedSensor, BaseSensorOperator):
    """
    Goes between a sensor's own classes and ``BaseSensorOperator``, and takes the place of its loop.

    So the sensor's own ``execute()`` runs from the top on each resume, as it does in reschedule mode.
    """

    #: False if the policy has put this class here.
    _is_wrapped_by_hand = True
    #: None in the first run. No argument can carry it, because the sensor's own ``execute()`` calls ours.
    __resume: _Resume | None = None
    __is_released = False

    def __init__(
        self,
        *,
        timeout_at: ClockTime = None,
        continue_on_timeout: bool = False,
        late_at: ClockTime = None,
        late_after: float | timedelta | None = None,
        on_late_callback: Callbacks = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        limits = {
            "timeout_at": timeout_at,
            "continue_on_timeout": continue_on_timeout,
            "late_at": late_at,
            "late_after": late_after,
        }
        self._set_limits(**limits, on_late_callback=on_late_callback)
        given = [name for name, value in limits.items() if value not in (None, False)]
        if given and (stay := why_an_adopted_sensor_stays(self)):
            raise ValueError(f"{given[0]} needs a sensor that defers, and this one does not: {stay.reason}.")

    @classmethod
    def _is_our_name(cls, name: str) -> bool:
        return name in switches_of(cls)

    def _do_render_template_fields(self, parent: Any, *args: Any, **kwargs: Any) -> None:
        super()._do_render_template_fields(parent, *args, **kwargs)
        if parent is self and gives_up_its_trigger(self):  # before the official execute() looks
            self.deferrable = False

    def execute(self, context: Context) -> Any:
        if self.__resume is None:
            if stay := why_an_adopted_sensor_stays(self):
                self.log.info("%s", stay.in_words(self.mode))
                return super().execute(context)
            return self._deferral_run(context).begin()
        event, self.__resume = self.__resume.event, _Resume(None)  # the sensor may wait a second time
        run = self._deferral_run(context)
        result = run.resume(event)
        self.__is_released = run.is_released
        return result

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        from airflow_deferral_provider._worker import memory

        given = next_kwargs or {}
        if next_method == RESUME_METHOD:
            return self._deferral_resume(context, **given)
        if next_method == "__fail__" and memory.load(context["ti"]):
            return self._deferral_resume(context, failure_as_event(given))
        return super().resume_execution(next_method, next_kwargs, context)  # it has deferred by itself

    def _deferral_resume(self, context: Context, event: Any = None) -> Any:
        from airflow_deferral_provider._airflow.worker import call_execute
        from airflow_deferral_provider._contract import events

        self.__resume = _Resume(event)
        if getattr(self, "deferrable", False):  # default_deferrable has been turned on meanwhile
            self.deferrable = False
        self._deferral_own_code(context)
        result, asked = call_execute(self, context), events.parse(event)
        # The execute() of most sensors drops what the wait returns.
        if self.__is_released and isinstance(asked, events.Release) and asked.value is not None:
            return json.loads(asked.value)
        return result

    def _deferral_try(self, context: Context) -> Try:
        from airflow_deferral_provider._adoption.check import check_of
        from airflow_deferral_provider._worker.check import Try

        # Only a resume gets here for a sensor that stays. It goes on in its own mode.
        stay = why_an_adopted_sensor_stays(self) if self.__resume else None
        return Try(
            check_of(self, context, self._common_rules, stay)._replace(
                resume_at=RESUME_METHOD,
                on_late=self._late_callbacks,
                clock_times=self._clock_times,
                may_run_programs=is_vouched_for(self),
            ),
            context,
        )
