"""Adopts a task, as Airflow parses its DAG, if the options choose it."""

from __future__ import annotations

from typing import Any

from airflow_deferral_provider._adoption import options
from airflow_deferral_provider._adoption.adopted import Adopted
from airflow_deferral_provider._adoption.classes import SensorClass, path_of
from airflow_deferral_provider._adoption.subclasses import deferring_subclass
from airflow_deferral_provider._airflow.sdk import BaseSensorOperator


def adopt_if_chosen(task: Any) -> None:
    is_mapped = hasattr(task, "partial_kwargs")
    cls: type = task.operator_class if is_mapped else type(task)
    arguments = task.partial_kwargs if is_mapped else vars(task)
    if not issubclass(cls, BaseSensorOperator) or not options.choose_dag(task.dag_id):
        return
    facts = SensorClass.of(cls)
    if not options.choose_class(path_of(cls), facts) or facts.why_it_must_not_defer:
        return
    if facts.is_ours:
        if not is_mapped:
            task.deferrable = True
            return
        arguments.pop("deferrable", None)
    elif arguments.get("deferrable") or facts.code.always_defers or issubclass(cls, Adopted):
        return
    setattr(task, "operator_class" if is_mapped else "__class__", deferring_subclass(cls))
