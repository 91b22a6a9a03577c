"""What a task is, and how it will wait. Sensors go by this when they run, and so does ``audit``."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from airflow_deferral_provider._adoption.classes import OUR_BASE, SensorClass, is_marked_poke_mode_only
from airflow_deferral_provider._airflow import private
from airflow_deferral_provider._airflow.operators import (
    code_of,
    deferrable_argument,
    why_it_declines_to_defer,
)
from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2

Mode = Literal["poke", "reschedule", "deferred"]

OVERRIDES_EXECUTE = "it overrides execute but not execute_complete"


class Verdict(NamedTuple):
    mode: Mode
    #: Why asking it to defer has no effect, or would have none.
    obstacle: str | None
    #: Deferred, it would have a helper process run its code.
    needs_a_helper: bool = False


def classify(task: Any) -> Verdict:
    """Without running it."""
    code = code_of(task.__class__)
    if is_ours(task):
        verdict = of_ours(task)
    elif is_adopted(task) and not deferrable_argument(task):
        facts = SensorClass.of(task.__class__)
        obstacle = facts.why_adoption_has_no_effect or why_an_adopted_sensor_stays(task)
        verdict = Verdict(_own_mode(task) if obstacle else "deferred", obstacle, needs_a_helper=True)
    else:
        obstacle = _why_its_own_trigger_is_not_used(task)
        defers = deferrable_argument(task) and not obstacle
        verdict = Verdict("deferred" if defers else _own_mode(task), obstacle)
    return verdict._replace(mode="deferred") if code.always_defers else verdict


def of_ours(task: Any) -> Verdict:
    """For a ``BaseDeferrableSensor``."""
    own, [base] = task.__class__, _bases_in(task, "airflow_deferral_provider.", OUR_BASE)
    obstacle = None
    if is_marked_poke_mode_only(own):
        obstacle = "it is marked @poke_mode_only"
    elif own.execute is not base.execute and own.execute_complete is base.execute_complete:
        obstacle = OVERRIDES_EXECUTE
    needs_a_helper = is_ours(task, "CheckSensor") or task.is_replaced("poke", base)
    if task.deferrable and not obstacle:
        return Verdict("deferred", None, needs_a_helper)
    has_a_job = task.is_replaced("before_waiting", base)
    needs_memory = has_a_job or task.late_after or (is_ours(task, "MatchingSensor") and task.quiet_period)
    return Verdict("poke" if needs_memory else _own_mode(task), obstacle, needs_a_helper)


def why_an_adopted_sensor_stays(task: Any) -> str | None:
    """In its own mode, although its ``execute()`` gets to ours."""
    if IS_AIRFLOW_2 and task.reschedule and task.execution_timeout:
        return "Airflow 2 would count the whole of a deferred wait towards its execution_timeout"
    if missing := private.missing("adoption"):
        return f"this Airflow has no {missing[0]}, so airflow-deferral-provider needs an upgrade"
    return SensorClass.of(task.__class__).why_it_must_not_defer  # a subclass of what was wrapped may be unfit


def _why_its_own_trigger_is_not_used(task: Any) -> str | None:
    if deferrable_argument(task) is None:
        return "it has no such argument"
    if not code_of(task.__class__).can_defer:
        return "its code never defers"
    if is_official(task, "HttpSensor") and task.response_check:
        return "it has a response_check"
    return why_it_declines_to_defer(task)


def _own_mode(task: Any) -> Mode:
    # WaitSensor sleeps, whatever its mode.
    is_rescheduled = getattr(task, "mode", None) == "reschedule" and not is_official(task, "WaitSensor")
    return "reschedule" if is_rescheduled else "poke"


def is_official(task: Any, *names: str) -> bool:
    """Whether it is, or extends, one of Airflow's classes of these names, in whichever module."""
    return bool(_bases_in(task, "airflow.", *names))


def is_ours(task: Any, *names: str) -> bool:
    return bool(_bases_in(task, "airflow_deferral_provider.", *names or [OUR_BASE]))


def is_adopted(task: Any) -> bool:
    return is_ours(task, "Adopted")


def _bases_in(task: Any, package: str, *names: str) -> list[Any]:
    bases = task.__class__.__mro__
    return [each for each in bases if each.__name__ in names and each.__module__.startswith(package)]
