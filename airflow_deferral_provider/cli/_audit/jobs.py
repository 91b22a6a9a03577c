"""``adopted``, ``sleep-loop`` and ``could-defer``, for the tasks that wait and are no sensors."""

from __future__ import annotations

from collections.abc import Iterator

from airflow_deferral_provider._adoption.classes import path_of
from airflow_deferral_provider._adoption.classifier import is_official
from airflow_deferral_provider._adoption.jobs import rules
from airflow_deferral_provider._adoption.jobs.classes import JobClass
from airflow_deferral_provider.cli._audit import sleep_loops
from airflow_deferral_provider.cli._audit.findings import Finding
from airflow_deferral_provider.cli._audit.tasks import Task


def check(task: Task) -> Iterator[Finding]:
    operator = task.operator
    if task.has_a_sleep_loop:
        yield Finding("sleep-loop", task, sleep_loops.MESSAGE, sleep_loops.CURE)
    job = JobClass.of(operator.__class__)
    if job is None or is_official(operator, "HttpOperator"):  # one request is over before a deferral is
        return
    if task.is_adopted:
        yield Finding(
            "adopted",
            task,
            f"{task.kind} is adopted, and holds no slot while its job runs.",
            "None is needed.",
        )
    elif task.mode != "deferred" and rules.concerns(operator):
        message, cure = f"{task.kind} holds a worker slot while its job runs.", _way_in(task)
        if task.stay:
            message, cure = f"{message} It is not adopted, because {task.stay.reason}.", task.stay.cure
        elif stay := rules.why_it_stays(operator, job):
            message, cure = f"{message} Adoption would leave it, because {stay.reason}.", stay.cure
        yield Finding("could-defer", task, message, cure)


def _way_in(task: Task) -> str:
    cls = task.operator.__class__
    return f"Add {path_of(cls)} to [deferral] adopt_operators, or use deferrable({cls.__name__})."
