"""How an operator really waits, which its ``deferrable`` attribute alone does not say."""

from __future__ import annotations

import inspect
from functools import cache
from types import CodeType
from typing import Any, Literal

from airflow_deferral_provider._airflow.deployment import DEFERRABLE_ATTRIBUTES, deferrable_argument
from airflow_deferral_provider._airflow.sdk import BaseSensorOperator

Mode = Literal["poke", "reschedule", "deferred"]

_OURS = "airflow_deferral_provider."
_DEFERS = {"defer", "TaskDeferred"}


def is_official(operator: Any, *names: str) -> bool:
    """Whether it is, or extends, one of Airflow's classes of these names, in whichever module."""
    return not _names_in(operator.__class__, "airflow.").isdisjoint(names)


def is_ours(operator: Any, *names: str) -> bool:
    return not _names_in(operator.__class__, _OURS).isdisjoint(names or ["BaseDeferrableSensor"])


def is_airflow_2s_external_sensor(operator: Any) -> bool:
    return any(owner.__module__ == "airflow.sensors.external_task" for owner in operator.__class__.__mro__)


def is_timer(operator: Any) -> bool:
    """It waits for a time, which is sure to come."""
    names = ("DateTimeSensor", "TimeSensor", "TimeSensorAsync", "TimeDeltaSensor", "WaitSensor")
    return is_official(operator, *names, "DayOfWeekSensor") or is_ours(operator, *names)


def mode_of(operator: Any) -> Mode:
    asked = deferrable_argument(operator)
    if _always_defers(operator.__class__) or (asked and not obstacle(operator)):
        return "deferred"
    # WaitSensor sleeps, whatever its mode.
    rescheduled = getattr(operator, "mode", None) == "reschedule" and not is_official(operator, "WaitSensor")
    return "reschedule" if rescheduled else "poke"


def obstacle(operator: Any) -> str | None:
    """Why ``deferrable=True`` would not make it defer."""
    if is_ours(operator):
        return "it overrides execute but not execute_complete" if operator._deferral_would_skip_code else None
    if deferrable_argument(operator) is None:
        return "it has no such argument"
    if not can_defer(operator.__class__):
        return "its code never defers"
    if is_official(operator, "HttpSensor") and operator.response_check:
        return "it has a response_check"
    reason: str | None = getattr(operator, "_reason_not_to_defer", lambda: None)()
    return reason


@cache
def can_defer(cls: type) -> bool:
    return any(_DEFERS & _names_used(owner) for owner in _own_classes(cls))


@cache
def _always_defers(cls: type) -> bool:
    """As the ``*Async`` classes do: on the way to ``defer()``, nothing asks for ``deferrable``."""
    used: set[str] = set()
    for owner in _own_classes(cls):
        used |= _names_used(owner)
        if used & _DEFERS and "execute" in vars(owner):
            return used.isdisjoint(DEFERRABLE_ATTRIBUTES)
    return False


@cache
def _names_in(cls: type, package: str) -> set[str]:
    return {owner.__name__ for owner in cls.__mro__ if owner.__module__.startswith(package)}


def _own_classes(cls: type) -> list[type]:
    return [owner for owner in cls.__mro__ if owner not in BaseSensorOperator.__mro__]


@cache
def _names_used(cls: type) -> set[str]:
    """The attributes and globals that its methods mention."""
    methods = [item for name, item in vars(cls).items() if inspect.isfunction(item) and name != "__init__"]
    codes = [getattr(inspect.unwrap(method), "__code__", method.__code__) for method in methods]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return {name for code in codes for name in code.co_names}
