"""Adopts a task, as Airflow parses its DAG, if the options choose it and its author allows."""

from __future__ import annotations

from typing import Any

from airflow_deferral_provider._adoption.adopted import Adopted
from airflow_deferral_provider._adoption.classes import SensorClass
from airflow_deferral_provider._adoption.classifier import may_give_up_its_trigger
from airflow_deferral_provider._adoption.declarations import why_adoption_leaves
from airflow_deferral_provider._adoption.subclasses import deferring_subclass
from airflow_deferral_provider._airflow.sdk import BaseSensorOperator


def adopt_if_chosen(task: Any) -> None:
    """What the sensor's code allows is judged only on a worker, since that takes longer than a parse may."""
    is_mapped = hasattr(task, "partial_kwargs")
    cls: type = task.operator_class if is_mapped else type(task)
    if not issubclass(cls, BaseSensorOperator) or issubclass(cls, Adopted) or why_adoption_leaves(task, cls):
        return
    facts = SensorClass.of(cls)
    if facts.is_ours and not is_mapped:
        task.deferrable = True
    elif facts.is_ours or not (facts.code.always_defers or _keeps_its_trigger(task, is_mapped)):
        setattr(task, "operator_class" if is_mapped else "__class__", deferring_subclass(cls, by_hand=False))


def _keeps_its_trigger(task: Any, is_mapped: bool) -> bool:
    if is_mapped:
        return bool(task.partial_kwargs.get("deferrable"))
    return bool(vars(task).get("deferrable")) and not may_give_up_its_trigger(task)
