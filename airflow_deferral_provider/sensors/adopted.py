"""Makes any sensor defer, as it is."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeVar

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2, BaseSensorOperator
from airflow_deferral_provider.sensors._deferring import defer_or_return, failure_as_event
from airflow_deferral_provider.sensors._lateness import Callbacks, Lateness
from airflow_deferral_provider.sensors._unfit import why_it_must_not_defer
from airflow_deferral_provider.sensors.base import BaseDeferrableSensor

if TYPE_CHECKING:
    from airflow_deferral_provider._airflow.sdk import Context
    from airflow_deferral_provider._runtime.adopted import AdoptedRun

S = TypeVar("S", bound=type)


def deferrable(sensor_class: S) -> S:
    """
    The same sensor, but it waits in the triggerer, where a helper process calls its ``poke()``.

    Call it on any sensor's class, or use it as a class decorator. The sensor ends as it would in reschedule
    mode, so its ``poke()``, and whatever its ``execute()`` does first, must be safe to repeat.
    """
    if not (isinstance(sensor_class, type) and issubclass(sensor_class, BaseSensorOperator)):
        raise TypeError(
            "deferrable() takes a sensor's class, as in deferrable(MySensor)(task_id=...), "
            f"not {sensor_class!r}. For a function, use @task.deferrable_sensor."
        )
    if reason := why_it_must_not_defer(sensor_class):
        raise ValueError(f"{sensor_class.__name__} cannot be made deferrable: {reason}.")
    if _is_being_defined(sensor_class):
        _adopt_in_place(sensor_class)
        return sensor_class
    return twin_of(sensor_class)  # type: ignore[return-value]


def deferrable_sensor(python_callable: Callable[..., Any] | None = None, **kwargs: Any) -> Any:
    """``@task.deferrable_sensor``, which takes what ``@task.sensor`` takes."""
    return sdk.task_decorator_factory(
        python_callable=python_callable,
        multiple_outputs=False,
        decorated_operator_class=twin_of(sdk.DecoratedSensorOperator),
        **kwargs,
    )


class Adopted(Lateness, BaseSensorOperator):
    """
    Goes between a sensor's own classes and ``BaseSensorOperator``, and takes the place of its loop.

    So the sensor's own ``execute()`` runs from the top on each resume, as it does in reschedule mode.
    """

    #: Set by a resume: what woke the task, in a list.
    _deferral_events: list[Any] | None = None

    def __init__(
        self,
        *,
        late_after: float | timedelta | None = None,
        on_late_callback: Callbacks = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._set_lateness(late_after, on_late_callback)
        if late_after is not None and (reason := self._why_it_waits_as_before()):
            raise ValueError(f"late_after needs a sensor that defers, and this one does not: {reason}.")

    def execute(self, context: Context) -> Any:
        if reason := self._why_it_waits_as_before():
            self.log.warning("This sensor waits in %s mode: %s.", self.mode, reason)
            return super().execute(context)
        run, events = self._deferral_run(context), self._deferral_events
        step = run.begin if events is None else partial(run.resume, events.pop() if events else None)
        return defer_or_return(self, step, "_deferral_resume")

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        from airflow_deferral_provider._runtime import memory

        given = next_kwargs or {}
        if next_method == "_deferral_resume":
            return self._deferral_resume(context, **given)
        if next_method == "__fail__" and memory.load(context["ti"]):
            return self._deferral_resume(context, failure_as_event(given))
        return super().resume_execution(next_method, next_kwargs, context)  # it has deferred by itself

    def _deferral_resume(self, context: Context, event: Any = None) -> Any:
        from airflow_deferral_provider._airflow.worker import call_execute

        self._deferral_events = [event]
        return call_execute(self, context)

    def _deferral_run(self, context: Context) -> AdoptedRun:
        from airflow_deferral_provider._runtime.adopted import AdoptedRun

        return AdoptedRun(self, context)

    def _why_it_waits_as_before(self) -> str | None:
        if IS_AIRFLOW_2 and self.reschedule and self.execution_timeout:
            return "Airflow 2 would count the whole of a deferred wait towards its execution_timeout"
        return why_it_must_not_defer(type(self))  # a subclass of what was wrapped may be unfit


def twin_of(original: type) -> type:
    """A subclass that defers, under the same name."""
    if issubclass(original, Adopted):
        return original
    if original is BaseSensorOperator:
        return Adopted
    # A cache would keep every parse of a DAG file that defines the class alive.
    for known in original.__subclasses__():
        if "_is_twin" in vars(known):
            return known

    def reduce_ex(self: Any, protocol: SupportsIndex) -> Any:
        """Pickle would look this class up by its name, and find the original."""
        parts = original.__reduce_ex__(self, protocol)
        return (_blank_twin, (original,), *parts[2:]) if type(self) is twin else parts

    body = {name: getattr(original, name) for name in ("__module__", "__qualname__", "__doc__")}
    body |= {"__reduce_ex__": reduce_ex, "_defers_by_default": True, "_is_twin": True}
    bases = (original,) if issubclass(original, BaseDeferrableSensor) else (original, Adopted)
    twin = types.new_class(original.__name__, bases, exec_body=lambda namespace: namespace.update(body))
    return twin


def _blank_twin(original: type) -> Any:
    return object.__new__(twin_of(original))


def _is_being_defined(cls: type) -> bool:
    """Under a decorator. Its name will mean what is returned, which ``super(Name, self)`` must get past."""
    if "<locals>" in cls.__qualname__ or (module := sys.modules.get(cls.__module__)) is None:
        return False
    return cls.__qualname__.partition(".")[0] not in vars(module)


def _adopt_in_place(cls: type) -> None:
    if issubclass(cls, BaseDeferrableSensor):
        cls._defers_by_default = True
    elif not issubclass(cls, Adopted):
        bases = list(cls.__bases__)
        last = max(index for index, base in enumerate(bases) if issubclass(base, BaseSensorOperator))
        bases.insert(last if bases[last] is BaseSensorOperator else last + 1, Adopted)
        cls.__bases__ = tuple(bases)
