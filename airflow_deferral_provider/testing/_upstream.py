"""Another DAG's runs, as a test gives them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import NamedTuple
from unittest import mock

from airflow.utils.state import DagRunState, TaskInstanceState

from airflow_deferral_provider._airflow import upstream
from airflow_deferral_provider._airflow.upstream import Absence, TaskStates, Upstream
from airflow_deferral_provider.sources import LastingFault
from airflow_deferral_provider.sources.arguments import instant

#: A task's state, or one for each instance of a mapped task. None means that it has not started.
States = str | Sequence[str | None] | None


class _Run(NamedTuple):
    run_id: str
    state: str
    #: By task id, the state of each instance by its name.
    tasks: TaskStates


class FakeDag:
    """
    The DAG that an ``ExternalTaskSensor`` waits for. It has no runs until the test sets them.

    :param groups: the task ids in each task group. By default ``checks.rows`` is in the group ``checks``.
    """

    def __init__(self, dag_id: str, *, groups: Mapping[str, Collection[str]] | None = None) -> None:
        self.dag_id = dag_id
        self._groups = dict(groups or {})
        self._runs: dict[datetime, _Run] = {}

    def set_run(
        self,
        logical_date: datetime | str,
        state: str | None = None,
        *,
        tasks: Mapping[str, States] | None = None,
        run_id: str | None = None,
    ) -> None:
        """
        Add a run, or change the one that has this date. What is not given stays as it was.

        :param state: of the run. A new one is ``running``.
        :param tasks: states by task id, with a list for a mapped task, and None for "not started".
        :param run_id: a new run is called ``scheduled__`` and its date.
        """
        date = instant("logical_date", logical_date)
        not_started = {name: _instances(name, None) for names in self._groups.values() for name in names}
        old = self._runs.get(date) or _Run(f"scheduled__{date.isoformat()}", "running", not_started)
        changed = {task_id: _instances(task_id, states) for task_id, states in (tasks or {}).items()}
        run = _Run(run_id or old.run_id, DagRunState(state or old.state).value, old.tasks | changed)
        self._runs = self._runs | {date: run}  # not in place, since a trigger's thread may be reading


def _instances(task_id: str, states: States) -> dict[str, str | None]:
    if states is not None and not states:
        states = "skipped"  # as Airflow marks a task that is mapped over nothing
    if isinstance(states, str | None):
        return {task_id: states and TaskInstanceState(states).value}
    return {f"{task_id}_{n}": state and TaskInstanceState(state).value for n, state in enumerate(states)}


class _Reader:
    """Answers for a ``FakeDag`` as Airflow does for a real one."""

    knows_tasks = False

    def __init__(self, dag: FakeDag) -> None:
        self._runs, self._groups = dag._runs, dag._groups  # noqa: SLF001

    def count_runs(self, dates: Sequence[datetime], state: str | None = None) -> int:
        return sum(state in (None, run.state) for run in self._at(dates))

    def task_states(self, dates: Sequence[datetime], task_ids: Collection[str]) -> TaskStates:
        found: TaskStates = {}
        for run in self._at(dates):
            for task_id in sorted(run.tasks.keys() & set(task_ids)):
                found.setdefault(run.run_id, {}).update(run.tasks[task_id])
        return found

    def group_states(self, dates: Sequence[datetime], group_id: str) -> TaskStates:
        return self.task_states(dates, self._members(group_id))

    def count_group(self, dates: Sequence[datetime], group_id: str) -> int:
        members = self._members(group_id)
        return sum(len(run.tasks.get(task_id, ())) for run in self._at(dates) for task_id in members)

    def run_states(self, dates: Sequence[datetime], common_state: str | None) -> dict[str, str]:
        return {run.run_id: run.state for run in self._at(dates)}

    def date_before(self, moment: datetime) -> datetime | None:
        return max((date for date in self._runs if date < moment), default=None)

    def absence(self, task_ids: Collection[str], group_id: str | None) -> Absence | None:
        return None

    def _at(self, dates: Sequence[datetime]) -> list[_Run]:
        return [self._runs[date] for date in dates if date in self._runs]

    def _members(self, group_id: str) -> Collection[str]:
        task_ids = {task_id for run in self._runs.values() for task_id in run.tasks}
        return self._groups.get(group_id, [each for each in task_ids if each.startswith(f"{group_id}.")])


@contextmanager
def in_place_of_airflow(dags: Collection[FakeDag]) -> Iterator[None]:
    """Inside the block, sensors read these DAGs. For any other they ask Airflow, if there is one."""
    given, of_airflow = {dag.dag_id: dag for dag in dags}, upstream.upstream

    def read(dag_id: str) -> Upstream:
        if dag_id in given:
            return _Reader(given[dag_id])
        if not upstream.can_be_asked():
            raise LastingFault(f"a test has no Airflow to ask, so pass upstream=FakeDag({dag_id!r})")
        return of_airflow(dag_id)

    with mock.patch.object(upstream, "upstream", read):
        yield
