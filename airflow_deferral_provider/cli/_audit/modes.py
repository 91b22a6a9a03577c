"""How an operator really waits, which its ``deferrable`` attribute alone does not say."""

from __future__ import annotations

from functools import cache
from typing import Any, Literal, cast

from airflow_deferral_provider._airflow.deferring import code_of
from airflow_deferral_provider._airflow.deployment import deferrable_argument
from airflow_deferral_provider.sensors.adopted import Adopted

Mode = Literal["poke", "reschedule", "deferred"]

_OURS = "airflow_deferral_provider."


def is_official(operator: Any, *names: str) -> bool:
    """Whether it is, or extends, one of Airflow's classes of these names, in whichever module."""
    return not _names_in(operator.__class__, "airflow.").isdisjoint(names)


def is_ours(operator: Any, *names: str) -> bool:
    return not _names_in(operator.__class__, _OURS).isdisjoint(names or ["BaseDeferrableSensor"])


def is_adopted(operator: Any) -> bool:
    return isinstance(operator, Adopted)


def needs_a_helper(operator: Any) -> bool:
    """While it is deferred, a helper process runs its code."""
    if not is_ours(operator):
        return is_adopted(operator) and not deferrable_argument(operator)
    return is_ours(operator, "CheckSensor") or operator._has_own_poke


def is_airflow_2s_external_sensor(operator: Any) -> bool:
    return any(owner.__module__ == "airflow.sensors.external_task" for owner in operator.__class__.__mro__)


def is_timer(operator: Any) -> bool:
    """It waits for a time, which is sure to come."""
    names = ("DateTimeSensor", "TimeSensor", "TimeSensorAsync", "TimeDeltaSensor", "WaitSensor")
    return is_official(operator, *names, "DayOfWeekSensor") or is_ours(operator, *names)


def mode_of(operator: Any) -> Mode:
    asked = is_adopted(operator) or deferrable_argument(operator)
    if code_of(operator.__class__).always_defers or (asked and not obstacle(operator)):
        return "deferred"
    # WaitSensor sleeps, whatever its mode.
    rescheduled = getattr(operator, "mode", None) == "reschedule" and not is_official(operator, "WaitSensor")
    return "reschedule" if rescheduled else "poke"


def obstacle(operator: Any) -> str | None:
    """Why ``deferrable=True`` would not make it defer."""
    if is_ours(operator):
        return cast("str | None", operator._why_it_cannot_defer)
    if is_adopted(operator) and not deferrable_argument(operator):
        if code_of(operator.__class__).has_a_loop_of_its_own:
            return "its execute() does not call that of BaseSensorOperator"
        return cast("str | None", operator._why_it_waits_as_before())
    if deferrable_argument(operator) is None:
        return "it has no such argument"
    if not code_of(operator.__class__).can_defer:
        return "its code never defers"
    if is_official(operator, "HttpSensor") and operator.response_check:
        return "it has a response_check"
    reason: str | None = getattr(operator, "_reason_not_to_defer", lambda: None)()
    return reason


@cache
def _names_in(cls: type, package: str) -> set[str]:
    return {owner.__name__ for owner in cls.__mro__ if owner.__module__.startswith(package)}
