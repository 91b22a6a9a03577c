"""Slots limit how many jobs run at once, and a deferred task holds none."""

from __future__ import annotations

from typing import Any

from cachetools import LRUCache, cached

from airflow_deferral_provider._adoption import antichain, options
from airflow_deferral_provider._adoption.jobs.classes import JobClass
from airflow_deferral_provider._airflow.jobs import LIMITS_COUNT_DEFERRED_TASKS
from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2
from airflow_deferral_provider._contract.records import Stay

_A_POOL = "a pool that includes deferred tasks, and name that pool in [deferral] adopt_pools"


def why_more_jobs_would_run(task: Any) -> Stay | None:
    if options.name_pool(task.pool) or not task.has_dag():
        return None
    node = task.dag.task_dict.get(task.task_id, task)
    if _is_mapped(node) and not _has_a_limit(node):
        limit = "max_active_tis_per_dag, or " * LIMITS_COUNT_DEFERRED_TASKS
        return Stay(
            "it is mapped, and only slots limit how many of its jobs run", f"Give it {limit}{_A_POOL}."
        )
    _, most = _side_by_side(task.dag)
    if most > task.dag.max_active_tasks:
        reason = (
            f"its DAG could run {most} jobs side by side, and its max_active_tasks "
            f"of {task.dag.max_active_tasks} does not count deferred tasks"
        )
        return Stay(reason, f"Raise that limit, or give the jobs {_A_POOL}.")
    return None


def _is_mapped(node: Any) -> bool:
    return hasattr(node, "partial_kwargs") or node.get_closest_mapped_task_group() is not None


def _has_a_limit(node: Any) -> bool:
    return LIMITS_COUNT_DEFERRED_TASKS and bool(node.max_active_tis_per_dag or node.max_active_tis_per_dagrun)


@cached(LRUCache(1), key=id)
def _side_by_side(dag: Any) -> tuple[Any, int]:
    """The DAG is returned too, so that no other gets its id while it is in the cache."""
    nodes = [each for each in dag.tasks if _is_a_job(each) and not options.name_pool(each.pool)]
    # Airflow 2 applies max_active_tasks to all runs together, of which a catch-up has many.
    runs = dag.max_active_runs if IS_AIRFLOW_2 and dag.catchup and dag.timetable.can_be_scheduled else 1
    if len(nodes) * runs <= dag.max_active_tasks:
        return dag, len(nodes) * runs
    after = {each.task_id: each.get_flat_relative_ids(upstream=False) for each in nodes}
    return dag, len(antichain.heaviest(dict.fromkeys(after, 1), after)) * runs


def _is_a_job(node: Any) -> bool:
    return JobClass.of(node.operator_class if hasattr(node, "partial_kwargs") else type(node)) is not None
