"""What a task is, and how it will wait. Tasks go by this when they run, and so does ``audit``."""

from __future__ import annotations

import inspect
import re
from typing import Any, Literal, NamedTuple

from airflow_deferral_provider._adoption import options
from airflow_deferral_provider._adoption.classes import (
    OUR_BASE,
    SensorClass,
    is_marked_poke_mode_only,
    path_of,
)
from airflow_deferral_provider._adoption.declarations import NOT_CHOSEN, why_adoption_leaves
from airflow_deferral_provider._adoption.execute import class_with_code_before_the_wait
from airflow_deferral_provider._adoption.jobs import rules as job_rules
from airflow_deferral_provider._adoption.jobs.classes import JobClass
from airflow_deferral_provider._airflow import official, private, sensors
from airflow_deferral_provider._airflow.operators import (
    code_behind,
    code_of,
    deferrable_argument,
    why_it_declines_to_defer,
)
from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2, BaseSensorOperator
from airflow_deferral_provider._contract import stays
from airflow_deferral_provider._contract.records import Stay
from airflow_deferral_provider._traces.bytecode import names_in
from airflow_deferral_provider._traces.snapshot import Snapshot

Mode = Literal["poke", "reschedule", "deferred"]

OVERRIDES_EXECUTE = "it overrides execute but not execute_complete"
_CHANGING_METHODS = ("POST", "PUT", "PATCH", "DELETE")
#: Airflow 3 answers these only to a worker.
_OF_EARLIER_RUNS = re.compile(r"prev_\w+_success|get_previous_dagrun|include_prior_dates")
_RUN_PROGRAMS = ({"subprocess"}, {"SubprocessHook"}, {"os", "system"}, {"os", "popen"})


class Verdict(NamedTuple):
    mode: Mode
    #: Why ``deferrable=True`` has no effect, or would have none.
    obstacle: str | None
    #: Deferred, it would have a helper process run its code.
    needs_a_helper: bool = False
    #: Why it does not defer, though it is wrapped or the options choose it.
    stay: Stay | None = None
    #: It is not ours, and yet its wait is run by this package.
    is_adopted: bool = False


def classify(task: Any) -> Verdict:
    """Without running it."""
    code = code_of(task.__class__)
    if job := JobClass.of(task.__class__):
        return _of_a_job_operator(task, job)
    if is_ours(task):
        verdict = of_ours(task)
    elif is_adopted(task) and (not deferrable_argument(task) or gives_up_its_trigger(task)):
        stay = why_an_adopted_sensor_stays(task)
        mode = _own_mode(task) if stay else "deferred"
        verdict = Verdict(mode, stay and stay.reason, not has_a_stand_in(task), stay, is_adopted=True)
    else:
        obstacle = _why_its_own_trigger_is_not_used(task)
        defers = deferrable_argument(task) and not obstacle
        verdict = Verdict("deferred" if defers else _own_mode(task), obstacle)
    if code.always_defers:
        return verdict._replace(mode="deferred", stay=None)
    return (
        verdict._replace(stay=verdict.stay or why_it_was_left(task))
        if verdict.mode != "deferred"
        else verdict
    )


def _of_a_job_operator(task: Any, job: JobClass) -> Verdict:
    as_it_is = Verdict(
        "deferred" if deferrable_argument(task) else "poke", _why_its_own_trigger_is_not_used(task)
    )
    cls = task.__class__
    if not ((job_rules.is_wrapped(cls) or job_rules.is_chosen(task, cls)) and job_rules.concerns(task)):
        return as_it_is
    stay = job_rules.why_it_stays(task, job)
    return as_it_is._replace(stay=stay) if stay else Verdict("deferred", None, is_adopted=True)


def has_a_stand_in(task: Any) -> bool:
    """Once it is adopted, one of our sources watches for it, unless its arguments are unusual."""
    return official.name_of(task) is not None


def may_give_up_its_trigger(task: Any) -> bool:
    """Nobody has asked for that trigger, or the sensor would not use it with these arguments."""
    if not (deferrable_argument(task) and has_a_stand_in(task)):
        return False
    return official.defers_only_by_default(task) or bool(_why_its_own_trigger_is_not_used(task))


def gives_up_its_trigger(task: Any) -> bool:
    """For an adopted sensor. One that could not defer without its own trigger keeps that."""
    return may_give_up_its_trigger(task) and not why_an_adopted_sensor_stays(task)


def why_it_was_left(task: Any) -> Stay | None:
    """By the policy, although the options choose it."""
    if not isinstance(task, BaseSensorOperator) or deferrable_argument(task):
        return None
    stay = why_adoption_leaves(task, task.__class__)
    return None if stay == NOT_CHOSEN else stay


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
    may_turn_late = task.late_after is not None or task.late_at is not None
    needs_memory = has_a_job or may_turn_late or (is_ours(task, "MatchingSensor") and task.quiet_period)
    return Verdict("poke" if needs_memory else _own_mode(task), obstacle, needs_a_helper)


def why_an_adopted_sensor_stays(task: Any) -> Stay | None:
    if not task._is_wrapped_by_hand and (stay := why_adoption_leaves(task, task.__class__)):  # noqa: SLF001
        return stay
    return why_its_code_stays(task, is_vouched_for=is_vouched_for(task))


def is_vouched_for(task: Any) -> bool:
    """The user has said that its ``execute()`` may be repeated, and that it may run on any machine."""
    return bool(task._is_wrapped_by_hand) or options.name_class(path_of(task.__class__))  # noqa: SLF001


def why_its_code_stays(task: Any, *, is_vouched_for: bool) -> Stay | None:
    """For a sensor that is not ours, whether or not it has been adopted."""
    cls, facts = task.__class__, SensorClass.of(task.__class__)
    if reason := facts.why_it_must_not_defer:  # a subclass of what was wrapped may be unfit
        return Stay(reason, "Give it a pool of its own, or rewrite its poke.")
    if reason := facts.why_adoption_has_no_effect:
        return Stay(reason, "Move its check to poke(), and call super().execute(context).")
    if IS_AIRFLOW_2 and task.reschedule and task.execution_timeout:
        reason = "Airflow 2 would count the whole of a deferred wait towards its execution_timeout"
        return Stay(reason, "Remove its execution_timeout.")
    if missing := private.missing("adoption"):
        return Stay(f"this Airflow has no {missing[0]}", "Upgrade airflow-deferral-provider.")
    if _has_effect(task):
        reason = "its statement or request may change something, and so must never be sent twice"
        return Stay(reason, "Use a check that only reads, or this package's own sensor.")
    if stay := _why_its_poke_needs_a_worker(task, is_vouched_for):
        return stay
    return None if task.reschedule else _why_it_needs_one_process(task, cls, is_vouched_for)


def _why_it_needs_one_process(task: Any, cls: Any, is_vouched_for: bool) -> Stay | None:
    if any("on_kill" in vars(each) for each in sensors.own_classes(cls)):
        reason = "it has an on_kill(), which Airflow does not call for a deferred task"
        return Stay(reason, 'If nothing needs stopping, remove that method, or pass mode="reschedule".')
    if _keeps_a_clock_reading(cls):
        return stays.OWN_CLOCK
    if not is_vouched_for and (owner := class_with_code_before_the_wait(cls)):
        reason = f"{owner.__name__}.execute() has code before or around the wait, which a resume would repeat"
        return Stay(reason, f"If that is harmless, add {path_of(cls)} to [deferral] adopt_sensors.")
    return None


def _has_effect(sensor: object) -> bool:
    """As far as the usual arguments of sensors on SQL and HTTP tell."""
    from airflow_deferral_provider._backends.database.traits import traits_of

    method, sql = getattr(sensor, "method", None), getattr(sensor, "sql", None)
    statements = [each for each in (sql if isinstance(sql, list) else [sql]) if isinstance(each, str)]
    return str(method).upper() in _CHANGING_METHODS or any(traits_of(each).writes for each in statements)


def _why_its_poke_needs_a_worker(task: Any, is_vouched_for: bool) -> Stay | None:
    try:
        snapshot = Snapshot(task)
    except Exception:  # its first poke meets that again
        return None
    if not is_vouched_for and any(each <= snapshot.names for each in _RUN_PROGRAMS):
        return stays.ran("a program")
    for word in sorted(snapshot.names | snapshot.words):
        is_counted = task.reschedule and word == "task_reschedule_count"
        if is_counted or (not IS_AIRFLOW_2 and _OF_EARLIER_RUNS.fullmatch(word)):
            return Stay(
                f"its poke uses {word}, which only a worker has", "Have an earlier task work that out."
            )
    return None


def _keeps_a_clock_reading(cls: type) -> bool:
    members = (member for owner in sensors.own_classes(cls) for member in vars(owner).values())
    return any(
        names_in(code_behind(method)) & stays.CLOCKS_OF_A_PROCESS and sensors.attributes_set_by(method)
        for method in filter(inspect.isfunction, members)
    )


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
