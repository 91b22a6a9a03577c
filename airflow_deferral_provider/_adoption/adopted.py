"""The class that makes a sensor that is not ours defer."""

from __future__ import annotations

from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from airflow_deferral_provider._adoption.classifier import why_an_adopted_sensor_stays
from airflow_deferral_provider._airflow.sdk import BaseSensorOperator
from airflow_deferral_provider._worker.sensor import Callbacks, ManagedSensor, failure_as_event

if TYPE_CHECKING:
    from airflow_deferral_provider._airflow.sdk import Context
    from airflow_deferral_provider._worker.check import Try


class _Resume(NamedTuple):
    event: Any


class Adopted(ManagedSensor, BaseSensorOperator):
    """
    Goes between a sensor's own classes and ``BaseSensorOperator``, and takes the place of its loop.

    So the sensor's own ``execute()`` runs from the top on each resume, as it does in reschedule mode.
    """

    #: None in the first run. No argument can carry it, because the sensor's own ``execute()`` calls ours.
    __resume: _Resume | None = None

    def __init__(
        self,
        *,
        late_after: float | timedelta | None = None,
        on_late_callback: Callbacks = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._set_lateness(late_after, on_late_callback)
        if late_after is not None and (reason := why_an_adopted_sensor_stays(self)):
            raise ValueError(f"late_after needs a sensor that defers, and this one does not: {reason}.")

    def execute(self, context: Context) -> Any:
        if reason := why_an_adopted_sensor_stays(self):
            self.log.warning("This sensor waits in %s mode: %s.", self.mode, reason)
            return super().execute(context)
        if self.__resume is None:
            return self._deferral_run(context).begin()
        event, self.__resume = self.__resume.event, _Resume(None)  # the sensor may wait a second time
        return self._deferral_run(context).resume(event)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        from airflow_deferral_provider._worker import memory

        given = next_kwargs or {}
        if next_method == "_deferral_resume":
            return self._deferral_resume(context, **given)
        if next_method == "__fail__" and memory.load(context["ti"]):
            return self._deferral_resume(context, failure_as_event(given))
        return super().resume_execution(next_method, next_kwargs, context)  # it has deferred by itself

    def _deferral_resume(self, context: Context, event: Any = None) -> Any:
        """Airflow stores this name."""
        from airflow_deferral_provider._airflow.worker import call_execute

        self.__resume = _Resume(event)
        return call_execute(self, context)

    def _deferral_try(self, context: Context) -> Try:
        from airflow_deferral_provider._adoption.check import check_of
        from airflow_deferral_provider._worker.check import Try

        return Try(check_of(self, self._common_rules, self._late_callbacks), context)
