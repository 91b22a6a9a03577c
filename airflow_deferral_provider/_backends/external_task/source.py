from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from airflow_deferral_provider._airflow import upstream
from airflow_deferral_provider._backends.conditions import ExternalTaskCondition
from airflow_deferral_provider._backends.external_task import verdict
from airflow_deferral_provider._backends.external_task.runs import LastCheck, Runs
from airflow_deferral_provider.sources import Answer, LastingFault, Source

_ABSENT = {
    "dag": "the DAG {dag_id} does not exist",
    "file": "the DAG {dag_id} was deleted",
    "task": "the DAG {dag_id} has no task {name}",
    "group": "the DAG {dag_id} has no task group {name}",
}


class ExternalTaskSource(Source[ExternalTaskCondition]):
    """
    Whatever ends the wait is "found". The answer's details say what it was: "allowed", "skipped" or "failed",
    or what does not exist: "dag", "file", "task" or "group".
    """

    # The supervisor serves one request at a time, and logs and events pass through it too.
    max_concurrency = 2

    async def open(self) -> None:
        #: By batch.
        self._last_checks: dict[Hashable, LastCheck] = {}

    def batch_key(self, condition: ExternalTaskCondition) -> Hashable:
        return condition["dag_id"], *condition["dates"]

    @classmethod
    def lane(cls, condition: ExternalTaskCondition) -> Hashable:
        return str(condition["dag_id"])

    def is_passing(self, error: BaseException) -> bool:
        return upstream.is_outage(error) or super().is_passing(error)

    async def check_many(self, conditions: Sequence[ExternalTaskCondition]) -> Sequence[Answer | Exception]:
        async with self.request():
            return await self.in_thread(self._check_in_thread, conditions)

    def _check_in_thread(self, conditions: Sequence[ExternalTaskCondition]) -> list[Answer | Exception]:
        first, key = conditions[0], self.batch_key(conditions[0])
        dag = upstream.upstream(first["dag_id"])
        if self.on_worker and first["check_existence"]:  # noqa: SIM102
            if absent := dag.absence(first["task_ids"], first["group_id"]):
                return [_absent(first, *absent)]
        dates = list(map(datetime.fromisoformat, first["dates"]))
        runs = Runs(dag, dates, self._last_checks.pop(key, LastCheck()))
        runs.read_tasks({name for condition in conditions for name in condition["task_ids"]})
        answers: list[Answer | Exception] = []
        for condition in conditions:
            try:
                answers.append(self._answer(dag, runs, condition))
            except Exception as error:
                if not condition["group_id"] or upstream.status_of(error) != 404:
                    raise
                absent_group = _absent(condition, "group", condition["group_id"])
                answers.append(
                    absent_group if condition["check_existence"] else LastingFault(absent_group.note)
                )
        self._last_checks[key] = runs.for_the_next_check()
        return answers

    def _answer(self, dag: upstream.Upstream, runs: Runs, condition: ExternalTaskCondition) -> Answer:
        found = verdict.on(runs, condition, self.on_worker)
        if condition.get("by_counts") and (counts := verdict.counts_that_may_end_it(found, runs, condition)):
            return Answer.found(note=found.note, fingerprint=counts, shown=found.note or None)
        if found.kind in ("allowed", "skipped", "failed"):
            value: Any = found.instances or (runs.states_by_id() if self.on_worker else runs.tally)
            return Answer.found(value, note=found.note, fingerprint=found.kind, details=found.kind)
        if found.kind == "no_task" and condition["check_existence"] and not dag.knows_tasks:
            return Answer.found(note=found.note, fingerprint="absent", details="task")
        answer = Answer.not_yet(found.note)
        if condition.get("so_far") and self.on_worker:
            answer = answer._replace(so_far=verdict.allowed_so_far(runs, condition))
        if found.kind == "no_run" and self.on_worker:
            with suppress(Exception):  # the wait does not depend on it
                return answer._replace(remark=verdict.remark_on_no_run(runs, condition))
        return answer


def _absent(condition: ExternalTaskCondition, what: str, name: str) -> Answer:
    note = _ABSENT[what].format(dag_id=condition["dag_id"], name=name)
    return Answer.found(note=note, fingerprint="absent", details=what)
