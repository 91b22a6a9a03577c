"""Makes any sensor defer, as it is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._airflow.sdk import BaseSensorOperator

S = TypeVar("S", bound=type)


def deferrable(sensor_class: S) -> S:
    """
    The same sensor, but it waits in the triggerer, and takes ``timeout_at``, ``late_at`` and their like.

    Call it on any sensor's class, or use it as a class decorator. That says that whatever its ``execute()``
    does first is safe to repeat, and that its ``poke()`` may run on any machine.
    """
    from airflow_deferral_provider._adoption.classes import SensorClass
    from airflow_deferral_provider._adoption.subclasses import (
        adopt_in_place,
        deferring_subclass,
        is_being_defined,
    )

    if not (isinstance(sensor_class, type) and issubclass(sensor_class, BaseSensorOperator)):
        raise TypeError(
            "deferrable() takes a sensor's class, as in deferrable(MySensor)(task_id=...), "
            f"not {sensor_class!r}. For a function, use @task.deferrable_sensor."
        )
    if reason := SensorClass.of(sensor_class).why_it_must_not_defer:
        raise ValueError(f"{sensor_class.__name__} cannot be made deferrable: {reason}.")
    if is_being_defined(sensor_class):
        adopt_in_place(sensor_class)
        return sensor_class
    return deferring_subclass(sensor_class)  # type: ignore[return-value]


def deferrable_sensor(python_callable: Callable[..., Any] | None = None, **kwargs: Any) -> Any:
    """``@task.deferrable_sensor``, which takes what ``@task.sensor`` takes."""
    from airflow_deferral_provider._adoption.subclasses import deferring_subclass

    return sdk.task_decorator_factory(
        python_callable=python_callable,
        multiple_outputs=False,
        decorated_operator_class=deferring_subclass(sdk.DecoratedSensorOperator),
        **kwargs,
    )
