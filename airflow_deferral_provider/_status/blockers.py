"""What directly holds up a wait on another DAG, a run or a task. ``chains`` follows that to its end."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Literal, NamedTuple

from airflow_deferral_provider._airflow.dag_runs import Dag, Instance, Run, Structure
from airflow_deferral_provider._contract.records import Upstream
from airflow_deferral_provider._status.wait import Wait

#: Where several things hold a wait up, the one that comes first here is shown.
Kind = Literal[
    "circle", "failed", "ended", "no_dag", "paused", "pool_full", "no_run", "waiting", "running",
    "behind", "hidden",
]  # fmt: skip
_FAILURES = ("failed", "upstream_failed")
_ENDED = ("success", "skipped", "removed", *_FAILURES)


class Step(NamedTuple):
    """A task, a run or a DAG on the way to a root."""

    kind: Kind
    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None
    map_index: int = -1
    state: str | None = None
    pool: str | None = None
    #: Of a run that does not exist.
    logical_date: float | None = None
    wait: Wait | None = None


class Deployment(NamedTuple):
    dags: Mapping[str, Dag]
    full_pools: Collection[str]
    #: Those that anything waits for, by DAG and logical date.
    runs: Mapping[tuple[str, float], Run]
    structure_of: Callable[[Run], Structure]
    waits_in: Callable[[tuple[str, str]], Iterable[Wait]]

    def is_paused(self, dag_id: str) -> bool:
        return dag_id in self.dags and self.dags[dag_id].is_paused


class Blockers:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._runs = {(run.dag_id, run.run_id): run for run in deployment.runs.values()}
        #: By run and task.
        self._steps: dict[tuple[str, str], dict[str, list[Step]]] = {}

    def of_upstream(self, upstream: Upstream) -> list[Step]:
        steps, dag_id = [], upstream.dag_id
        dates = [date for date in upstream.dates if (dag_id, date) not in self._deployment.runs]
        if dates and dag_id not in self._deployment.dags:
            steps.append(Step("no_dag", dag_id))
        elif dates:
            kind: Kind = "paused" if self._deployment.is_paused(dag_id) else "no_run"
            steps.append(Step(kind, dag_id, logical_date=dates[0]))
        for date in upstream.dates:
            if run := self._deployment.runs.get((dag_id, date)):
                steps += [
                    step for step in self._awaited_in(run, upstream) if step.state not in upstream.allowed
                ]
        return steps

    def of_step(self, step: Step) -> list[Step]:
        """For a step of the kind "behind"."""
        run = self._runs[str(step.dag_id), str(step.run_id)]
        structure = self._deployment.structure_of(run)
        if step.task_id is None:  # a run, whose last tasks decide whether it fails
            steps = self._steps_of(run, run.instances)
            failed = [each for each in steps if each.state in _FAILURES and each.task_id in structure.leaves]
            return failed + [each for each in steps if each.state not in _ENDED]
        parents = structure.parents.get(step.task_id, ())
        if step.state == "upstream_failed":
            return [each for each in self._steps_of(run, parents) if each.state in _FAILURES]
        if step.task_id in structure.need_only_one and len(parents) > 1:
            return []  # none of them is known to be what it is behind
        return [each for each in self._steps_of(run, parents) if each.state not in _ENDED]

    def _awaited_in(self, run: Run, upstream: Upstream) -> list[Step]:
        if upstream.task_ids:
            return self._steps_of(run, upstream.task_ids)
        if upstream.group_id:
            return self._steps_of(run, self._deployment.structure_of(run).groups.get(upstream.group_id, ()))
        is_paused = run.state not in _ENDED and self._deployment.is_paused(run.dag_id)
        kind: Kind = "paused" if is_paused else "behind" if run.state in ("running", "failed") else "running"
        return [Step("ended" if run.state == "success" else kind, run.dag_id, run.run_id, state=run.state)]

    def _steps_of(self, run: Run, task_ids: Iterable[str]) -> list[Step]:
        if (key := (run.dag_id, run.run_id)) not in self._steps:
            waits = {wait[:4]: wait for wait in self._deployment.waits_in(key)}
            instances = {each[:4]: each for some in run.instances.values() for each in some}
            instances |= {ids: Instance(*ids, wait.state, wait.pool) for ids, wait in waits.items()}
            by_task = self._steps[key] = {}
            for ids, instance in instances.items():
                by_task.setdefault(instance.task_id, []).append(self._step_of(instance, waits.get(ids)))
        return [step for task_id in sorted(task_ids) for step in self._steps[key].get(task_id, ())]

    def _step_of(self, task: Instance, wait: Wait | None) -> Step:
        state, deployment = task.state, self._deployment
        # The first row that applies decides.
        kinds: list[tuple[object, Kind]] = [
            (state == "failed",                                           "failed"),
            (state == "upstream_failed",                                  "behind"),
            (state in _ENDED,                                             "ended"),
            (state != "running" and deployment.is_paused(task.dag_id),    "paused"),
            (state == "scheduled" and task.pool in deployment.full_pools, "pool_full"),
            (wait and wait.woken_by in (None, "other"),                   "waiting"),
            (state is None,                                               "behind"),
            (True,                                                        "running"),
        ]  # fmt: skip
        kind = next(kind for applies, kind in kinds if applies)
        ids = task.dag_id, task.run_id, task.task_id, task.map_index
        return Step(kind, *ids, state, task.pool, wait=wait if kind == "waiting" else None)
