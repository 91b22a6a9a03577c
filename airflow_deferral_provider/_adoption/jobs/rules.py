"""Whether an operator that waits for a job may be deferred."""

from __future__ import annotations

from typing import Any

from airflow_deferral_provider._adoption import declarations, options
from airflow_deferral_provider._adoption.classes import path_of
from airflow_deferral_provider._adoption.jobs.classes import JobClass
from airflow_deferral_provider._adoption.jobs.known import why_its_trigger_would_be_wrong
from airflow_deferral_provider._adoption.jobs.limits import why_more_jobs_would_run
from airflow_deferral_provider._airflow import jobs, private
from airflow_deferral_provider._airflow.operators import deferrable_argument
from airflow_deferral_provider._airflow.sdk import BaseOperator
from airflow_deferral_provider._contract.records import Stay

#: With one of these off, an operator starts its job and returns.
_WAIT_SWITCHES = ("wait_for_completion", "wait_for_termination", "wait_until_finished")
#: With one of these off, its ``on_kill()`` leaves the job running.
_KILL_SWITCHES = ("cancel_on_kill", "stop_job_run_on_kill")


def is_chosen(task: Any, cls: type) -> bool:
    """By the options. The task may be mapped, and ``cls`` is its operator's class."""
    return options.choose_dag(task.dag_id) and options.match_class(path_of(cls), options.OPERATORS)


def is_wrapped(cls: type) -> bool:
    return getattr(cls, "_is_wrapped_by_hand", False)


def is_vouched_for(cls: type) -> bool:
    """The user has said that what its ``execute()`` does first may be repeated."""
    return is_wrapped(cls) or options.name_class(path_of(cls), options.OPERATORS)


def concerns(task: Any) -> bool:
    """Whether adoption has anything to do. What defers by itself is taken over only if it is vouched for."""
    asks_to_defer = deferrable_argument(task)
    if asks_to_defer is None:
        return False
    if asks_to_defer:
        return is_vouched_for(task.__class__)
    return not _is_off(task, _WAIT_SWITCHES) and not getattr(task, "asynchronous", False)


def why_it_stays(task: Any, job: JobClass) -> Stay | None:
    """For a task that the options choose, or would choose. What naming its class would cure comes last."""
    cls = task.__class__
    if missing := private.missing("adoption"):
        return Stay(f"this Airflow has no {missing[0]}", "Upgrade airflow-deferral-provider.")
    if (stay := job.why_it_must_not_defer) or deferrable_argument(task):
        return stay
    return (
        _why_its_job_would_not_be_stopped(task, job.official)
        or why_its_trigger_would_be_wrong(task, job.official, job.known)
        or (None if is_wrapped(cls) else _what_the_dag_declares(task))
        or (None if is_vouched_for(cls) else _why_it_must_be_named(cls, job))
    )


def in_words(stay: Stay) -> str:
    return f"This task is not adopted, because {stay.reason}. {stay.cure}"


def _what_the_dag_declares(task: Any) -> Stay | None:
    return (
        declarations.why_its_slot_matters(task)
        or (None if jobs.LIMITS_COUNT_DEFERRED_TASKS else declarations.limit_on_instances(task))
        or why_more_jobs_would_run(task)
    )


def _why_it_must_be_named(cls: type, job: JobClass) -> Stay | None:
    naming = f"add {path_of(cls)} to [deferral] adopt_operators."
    if not job.has_been_read:
        reason = f"this package does not know whether {job.official.__name__} ends alike when it is deferred"
        return Stay(reason, f"If its source shows that it does, {naming}")
    if owner := job.class_with_code_around_the_call:
        reason = f"{owner}.execute() has code of its own around super().execute()"
        return Stay(
            reason, f"If what comes before that call may be repeated after the job has ended, {naming}"
        )
    return None


def _why_its_job_would_not_be_stopped(task: Any, official: Any) -> Stay | None:
    if official.on_kill is BaseOperator.on_kill or _is_off(task, _KILL_SWITCHES):
        return None
    triggers = jobs.triggers_of(official)
    if not any(map(jobs.stops_its_job_when_cleared, triggers)):
        when = "is cleared or marked"
    elif task.execution_timeout and not any(map(jobs.has_on_kill, triggers)):
        when = "reaches its execution_timeout"
    else:
        return None
    reason = f"with this Airflow and provider, the job would go on when a deferred task {when}"
    cure = (
        f"If that does no harm, pass deferrable=True, and add {path_of(task.__class__)} "
        "to [deferral] adopt_operators."
    )
    return Stay(reason, cure)


def _is_off(task: Any, switches: tuple[str, ...]) -> bool:
    return any(not getattr(task, name, True) for name in switches)
