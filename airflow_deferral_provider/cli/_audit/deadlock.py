"""``deadlock``: poke-mode sensors that can take every slot, and so keep out what they wait for."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from airflow_deferral_provider._adoption import antichain
from airflow_deferral_provider._adoption.classifier import is_ours
from airflow_deferral_provider._airflow.sdk import BaseSensorOperator, conf
from airflow_deferral_provider.cli._audit import mapping
from airflow_deferral_provider.cli._audit.findings import Finding
from airflow_deferral_provider.cli._audit.load import Folder
from airflow_deferral_provider.cli._audit.schedules import schedule_of
from airflow_deferral_provider.cli._audit.tasks import Task
from airflow_deferral_provider.cli._report import counted

_CURE = 'Defer these sensors, or pass mode="reschedule". Raising the limit only puts it off.'


def check(sensors: list[Task], pools: dict[str, int], folder: Folder) -> Iterator[Finding]:
    pools = {"default_pool": conf.getint("core", "default_pool_task_slot_count"), **pools}
    by_dag: dict[str, list[Task]] = defaultdict(list)
    for task in sensors:
        # A pool of unknown size may be just what keeps its sensors from filling anything.
        if task.mode == "poke" and task.node.pool in pools and not is_ours(task.operator, "HttpJobOperator"):
            by_dag[task.dag.dag_id].append(task)

    # DAGs on one schedule start together. Of others, nothing says that their waits overlap.
    cohorts: dict[object, list[list[Task]]] = defaultdict(list)
    for dag_id, tasks in by_dag.items():
        dag = tasks[0].dag
        cohorts[schedule_of(dag) or dag_id].append(tasks)
        if sum(mapping.copies(task.node) for task in tasks) >= dag.max_active_tasks > 0:
            running = _within_pools(_together(tasks), pools)
            if len(running) >= dag.max_active_tasks:
                yield _finding(running, f"max_active_tasks ({dag.max_active_tasks})")
    for cohort in cohorts.values():
        yield from _shared_limits(cohort, pools, folder)


def _shared_limits(cohort: list[list[Task]], pools: dict[str, int], folder: Folder) -> Iterator[Finding]:
    def in_one_run(tasks: list[Task], by_slots: bool = False) -> list[Task]:
        return _together(tasks, by_slots)[: tasks[0].dag.max_active_tasks] if tasks else []

    running = _within_pools([task for tasks in cohort for task in in_one_run(tasks)], pools)
    parallelism = conf.getint("core", "parallelism")
    if len(running) >= parallelism > 0:
        yield _finding(running, f"[core] parallelism ({parallelism})")
    for pool, size in pools.items():
        members = [[task for task in tasks if task.node.pool == pool] for tasks in cohort]
        asking = [task for tasks in members for task in in_one_run(tasks, by_slots=True)]
        admitted = _within_pools(asking, pools)[: parallelism or None]
        if sum(task.node.pool_slots for task in admitted) >= size > 0 and _keeps_out(pool, asking, folder):
            yield _finding(asking, f"the pool {pool} ({size} slots)")


def _keeps_out(pool: str, sensors: list[Task], folder: Folder) -> bool:
    """Whether the pool has a task that the sensors may be waiting for. More sensors only wait their turn."""
    if pool == "default_pool":
        return True
    awaited = [getattr(task.operator, "external_dag_id", None) for task in sensors]
    return any(
        dag.dag_id in awaited or not issubclass(mapping.class_of(node), BaseSensorOperator)
        for dag in folder.dags.values()
        for node in dag.tasks
        if node.pool == pool
    )


def _finding(running: list[Task], limit: str) -> Finding:
    dags = len({task.dag.dag_id for task in running})
    count = counted(len(running), "poke-mode sensor")
    where = f" in {dags:,} DAGs on this schedule" if dags > 1 else ""
    return Finding("deadlock", running[0], f"{count}{where} can run together and fill {limit}.", _CURE)


def _within_pools(instances: list[Task], pools: dict[str, int]) -> list[Task]:
    taken: Counter[str] = Counter()
    admitted = []
    for task in instances:
        pool, slots = task.node.pool, task.node.pool_slots
        if pools[pool] < 0 or taken[pool] + slots <= pools[pool]:
            taken[pool] += slots
            admitted.append(task)
    return admitted


def _together(tasks: list[Task], by_slots: bool = False) -> list[Task]:
    """The most sensors of one DAG that can run at once, a mapped one once for each of its instances."""
    by_id = {task.node.task_id: task for task in tasks}
    copies = {name: mapping.copies(task.node) for name, task in by_id.items()}
    if len(tasks) == 1:
        return tasks * sum(copies.values())
    weights = {name: copies[name] * (task.node.pool_slots if by_slots else 1) for name, task in by_id.items()}
    after = {name: task.node.get_flat_relative_ids(upstream=False) for name, task in by_id.items()}
    options = [
        antichain.heaviest({name: weights[name] for name in names}, after)
        for names in _alternatives(tasks[0].dag, list(by_id))
    ]
    best = max(options, key=lambda names: sum(weights[name] for name in names))
    return [by_id[name] for name in best for _ in range(copies[name])]


def _alternatives(dag: Any, names: list[str]) -> list[list[str]]:
    """Sets of sensors that surely run in the same run, if each branching task picks one branch."""
    choices: dict[str, set[str]] = {name: set() for name in names}
    for node in dag.tasks:
        if "branch" in node.task_type.lower() or hasattr(node, "choose_branch"):
            branches = {
                child.task_id: {child.task_id, *child.get_flat_relative_ids(upstream=False)}
                for child in node.downstream_list
            }
            for name in names:
                leading = {child for child, reached in branches.items() if name in reached}
                if len(leading) < len(branches):
                    choices[name] |= leading
    paths = sorted({tuple(sorted(path)) for path in choices.values()})
    return [[name for name in names if choices[name].issubset(path)] for path in paths]
