"""Adopts a task, as Airflow parses its DAG, if the options choose it and its author allows."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from airflow_deferral_provider._adoption.adopted import Adopted
from airflow_deferral_provider._adoption.classes import SensorClass
from airflow_deferral_provider._adoption.classifier import may_give_up_its_trigger
from airflow_deferral_provider._adoption.declarations import why_adoption_leaves
from airflow_deferral_provider._adoption.jobs import rules as job_rules
from airflow_deferral_provider._adoption.jobs.adopted import AdoptedJob
from airflow_deferral_provider._adoption.jobs.classes import JobClass
from airflow_deferral_provider._adoption.subclasses import deferring_subclass
from airflow_deferral_provider._airflow.sdk import BaseSensorOperator


def adopt_if_chosen(task: Any) -> None:
    """Most rules are applied only on a worker, since they take longer than a parse may."""
    is_mapped = hasattr(task, "partial_kwargs")
    cls: type = task.operator_class if is_mapped else type(task)
    if issubclass(cls, Adopted | AdoptedJob):
        return
    if not issubclass(cls, BaseSensorOperator):
        if _is_a_chosen_job(task, cls):
            _change_its_class(task, cls, is_mapped)
        return
    if why_adoption_leaves(task, cls):
        return
    facts = SensorClass.of(cls)
    if facts.is_ours and not is_mapped:
        task.deferrable = True
    elif facts.is_ours or not (facts.code.always_defers or _keeps_its_trigger(task, is_mapped)):
        _change_its_class(task, cls, is_mapped)


def _is_a_chosen_job(task: Any, cls: type) -> bool:
    job = _job_that_may_defer(cls) if job_rules.is_chosen(task, cls) else None
    return job is not None and (job.has_been_read or job_rules.is_vouched_for(cls))


@lru_cache(64)
def _job_that_may_defer(cls: type) -> JobClass | None:
    job = JobClass.of(cls)
    return None if job is None or job.why_it_must_not_defer else job


def _change_its_class(task: Any, cls: type, is_mapped: bool) -> None:
    setattr(task, "operator_class" if is_mapped else "__class__", deferring_subclass(cls, by_hand=False))


def _keeps_its_trigger(task: Any, is_mapped: bool) -> bool:
    if is_mapped:
        return bool(task.partial_kwargs.get("deferrable"))
    return bool(vars(task).get("deferrable")) and not may_give_up_its_trigger(task)
