"""What adoption does on a worker as a task starts that the policy has not adopted."""

from __future__ import annotations

import time
from typing import Any

from airflow_deferral_provider._adoption import classifier
from airflow_deferral_provider._adoption.adopted import RESUME_METHOD
from airflow_deferral_provider._adoption.jobs import record as job_record
from airflow_deferral_provider._adoption.jobs import rules as job_rules
from airflow_deferral_provider._adoption.jobs.adopted import AdoptedJob
from airflow_deferral_provider._adoption.jobs.classes import JobClass
from airflow_deferral_provider._adoption.subclasses import deferring_subclass
from airflow_deferral_provider._adoption.words import describe
from airflow_deferral_provider._airflow.class_names import waits_for_a_time
from airflow_deferral_provider._airflow.operators import code_of
from airflow_deferral_provider._airflow.sdk import BaseSensorOperator
from airflow_deferral_provider._airflow.sensors import resume_method, skip_hooks
from airflow_deferral_provider._airflow.worker import first_poke_time
from airflow_deferral_provider._checks.settings import Settings
from airflow_deferral_provider._contract.status import Status
from airflow_deferral_provider._worker import memory
from airflow_deferral_provider._worker.deployment import deployment
from airflow_deferral_provider._worker.sensor import ManagedSensor


def before_it_runs(ti: Any) -> None:
    try:
        if method := resume_method(ti):
            _take_back_if_it_was_adopted(ti, method)
        elif isinstance(ti.task, BaseSensorOperator):
            _say_why_it_stays(ti)
        elif not isinstance(ti.task, AdoptedJob) and (stay := classifier.classify(ti.task).stay):
            ti.task.log.info("%s", job_rules.in_words(stay))  # an adopted one says so itself
    except Exception as error:  # on Airflow 2, a listener's error would fail the task
        ti.task.log.warning("Could not tell how this task is to wait: %r", error)


def _take_back_if_it_was_adopted(ti: Any, method: str) -> None:
    """It may have deferred before an option, a rule or its DAG file changed, and must resume all the same."""
    task = ti.task
    if not isinstance(task, BaseSensorOperator):
        if JobClass.of(type(task)) and not isinstance(task, AdoptedJob) and _has_an_adopted_job(ti, method):
            task.__class__ = deferring_subclass(type(task), by_hand=False)
            task.deferral_run(ti.get_template_context())
    elif not isinstance(task, ManagedSensor) and (method == RESUME_METHOD or memory.load(ti)):
        task.__class__ = deferring_subclass(type(task), by_hand=False)
        if (state := memory.load(ti)) and state.pins_of_changes is not None and not task.reschedule:
            skip_hooks(task)


def _has_an_adopted_job(ti: Any, method: str) -> bool:
    return method == job_record.RESUME_METHOD or job_record.load(ti) is not None


def _say_why_it_stays(ti: Any) -> None:
    """If the options choose it, or it is wrapped, and yet it is not going to defer."""
    task = ti.task
    verdict = classifier.classify(task)
    if verdict.mode == "deferred" or verdict.stay is None or classifier.is_ours(task):
        return  # ours write their own status
    if (
        not classifier.is_adopted(task) or code_of(task.__class__).has_a_loop_of_its_own
    ):  # else execute() does
        task.log.info("%s", verdict.stay.in_words(verdict.mode))
    started_at = (first_poke_time(ti.get_template_context()) if task.reschedule else None) or time.time()
    late_after = Settings.load().late_after
    record = Status(
        try_number=ti.try_number,
        awaited=describe(task),
        mode=verdict.mode,
        started_at=started_at,
        deadline=started_at + task.timeout,
        late_at=started_at + late_after if late_after and not waits_for_a_time(task) else None,
        stays=verdict.stay.reason,
        cure=verdict.stay.cure,
    )
    deployment.get().write_status(ti, record, task)
