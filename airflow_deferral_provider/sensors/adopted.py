"""Makes any sensor or job operator defer, as it is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._airflow.sdk import BaseSensorOperator

S = TypeVar("S", bound=type)


def deferrable(sensor_class: S) -> S:
    """
    The same sensor or job operator, but it waits in the triggerer.

    Call it on the class, or use it as a class decorator. That says that whatever its ``execute()`` does first
    is safe to repeat, and that its ``poke()`` may run on any machine. A sensor then also takes
    ``timeout_at``, ``late_at`` and their like.
    """
    from airflow_deferral_provider._adoption.subclasses import (
        adopt_in_place,
        deferring_subclass,
        is_being_defined,
    )

    if reason := _why_it_must_not_defer(sensor_class):
        raise ValueError(f"{sensor_class.__name__} cannot be made deferrable: {reason}.")
    wrap = adopt_in_place if is_being_defined(sensor_class) else deferring_subclass
    return wrap(sensor_class)  # type: ignore[return-value]


def _why_it_must_not_defer(cls: object) -> str | None:
    from airflow_deferral_provider._adoption.classes import SensorClass
    from airflow_deferral_provider._adoption.jobs.classes import JobClass

    if isinstance(cls, type) and issubclass(cls, BaseSensorOperator):
        return SensorClass.of(cls).why_it_must_not_defer
    if isinstance(cls, type) and (job := JobClass.of(cls)):
        stay = job.why_it_must_not_defer
        return stay and f"{stay.reason}. {stay.cure.removesuffix('.')}"
    raise TypeError(
        "deferrable() takes a sensor's class, as in deferrable(MySensor)(task_id=...), or that of an "
        f"operator with a deferrable argument, not {cls!r}. For a function, use @task.deferrable_sensor."
    )


def deferrable_sensor(python_callable: Callable[..., Any] | None = None, **kwargs: Any) -> Any:
    """``@task.deferrable_sensor``, which takes what ``@task.sensor`` takes."""
    from airflow_deferral_provider._adoption.subclasses import deferring_subclass

    return sdk.task_decorator_factory(
        python_callable=python_callable,
        multiple_outputs=False,
        decorated_operator_class=deferring_subclass(sdk.DecoratedSensorOperator),
        **kwargs,
    )
