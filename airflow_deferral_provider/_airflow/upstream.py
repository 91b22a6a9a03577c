"""Reads the runs of another DAG: through the supervisor on Airflow 3, and from the database on Airflow 2."""

from __future__ import annotations

import importlib
import os
import pkgutil
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Any, Literal, Protocol, TypeVar, get_args

from airflow_deferral_provider._airflow import helper_process
from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2

T = TypeVar("T")

#: By run id, the state of each task instance. A mapped one is called ``name_0``, as a task may be too.
TaskStates = dict[str, dict[str, str | None]]
#: What does not exist, and its name.
Absence = tuple[Literal["dag", "file", "task", "group"], str]

#: Dates and names go into a URL.
_PER_CALL = 100


class Upstream(Protocol):
    """The runs of one DAG. Every call blocks."""

    #: Whether ``absence`` can tell that a task does not exist.
    knows_tasks: bool

    def count_runs(self, dates: Sequence[datetime], state: str | None = None) -> int: ...
    def task_states(self, dates: Sequence[datetime], task_ids: Collection[str]) -> TaskStates: ...
    def group_states(self, dates: Sequence[datetime], group_id: str) -> TaskStates: ...
    def count_group(self, dates: Sequence[datetime], group_id: str) -> int: ...

    # Only a worker may call the rest: the Airflow 3 triggerer would never answer.

    def run_states(self, dates: Sequence[datetime], common_state: str | None) -> dict[str, str]: ...
    def date_before(self, moment: datetime) -> datetime | None: ...
    def absence(self, task_ids: Collection[str], group_id: str | None) -> Absence | None: ...


class _ThroughSupervisor:
    """An empty filter would select the DAG's whole history, so none is ever sent."""

    knows_tasks = False

    def __init__(self, dag_id: str) -> None:
        self.dag_id = dag_id
        self._runner: Any = importlib.import_module("airflow.sdk.execution_time.task_runner")
        self._api = self._runner.RuntimeTaskInstance

    def count_runs(self, dates: Sequence[datetime], state: str | None = None) -> int:
        states = [state] if state else None
        return sum(
            self._api.get_dr_count(self.dag_id, logical_dates=part, states=states) for part in _parts(dates)
        )

    def task_states(self, dates: Sequence[datetime], task_ids: Collection[str]) -> TaskStates:
        runs: TaskStates = {}
        for part in _parts(dates):
            for names in _parts(sorted(task_ids)):
                found = self._api.get_task_states(self.dag_id, task_ids=names, logical_dates=part)
                for run_id, states in found.items():
                    runs.setdefault(run_id, {}).update(states)
        return runs

    def group_states(self, dates: Sequence[datetime], group_id: str) -> TaskStates:
        runs: TaskStates = {}
        for part in _parts(dates):
            runs |= self._api.get_task_states(self.dag_id, task_group_id=group_id, logical_dates=part)
        return runs

    def count_group(self, dates: Sequence[datetime], group_id: str) -> int:
        return sum(
            self._api.get_ti_count(self.dag_id, task_group_id=group_id, logical_dates=part)
            for part in _parts(dates)
        )

    def run_states(self, dates: Sequence[datetime], common_state: str | None) -> dict[str, str]:
        """Only its tasks give a run's id away."""
        ids = [
            id_
            for part in _parts(dates)
            for id_ in self._api.get_task_states(self.dag_id, logical_dates=part)
        ]
        states = {id_: common_state or self._api.get_dagrun_state(self.dag_id, id_) for id_ in ids}
        return {id_: getattr(state, "value", state) for id_, state in states.items()}

    def date_before(self, moment: datetime) -> datetime | None:
        if helper_process.is_this_one():
            raise NotImplementedError("only a worker can ask for earlier runs")
        comms: Any = importlib.import_module("airflow.sdk.execution_time.comms")
        # Until Airflow 3.2, the server fails on a run that has not started.
        takes_any = type(None) in get_args(comms.DagRun.model_fields["start_date"].annotation)
        requests = [
            comms.GetPreviousDagRun(dag_id=self.dag_id, logical_date=moment, state=state)
            for state in ([None] if takes_any else ["running", "success", "failed"])
        ]
        runs = [self._runner.SUPERVISOR_COMMS.send(request).dag_run for request in requests]
        return max((run.logical_date for run in runs if run), default=None)

    def absence(self, task_ids: Collection[str], group_id: str | None) -> Absence | None:
        try:
            if hasattr(self._api, "get_dag") and not helper_process.is_this_one():  # from Airflow 3.2
                self._api.get_dag(self.dag_id)
        except Exception as error:
            if status_of(error) != 404:
                raise
            return "dag", self.dag_id
        return None


class _FromDatabase:
    """The same calls on Airflow 2."""

    knows_tasks = True

    def __init__(self, dag_id: str) -> None:
        self.dag_id = dag_id
        self._models: Any = importlib.import_module("airflow.models")
        self._run, self._ti = self._models.DagRun, self._models.TaskInstance

    def count_runs(self, dates: Sequence[datetime], state: str | None = None) -> int:
        in_state = [self._run.state == state] if state else []
        return len(self._rows(self._of_runs(self._run.id).where(self._at(dates), *in_state)))

    def task_states(self, dates: Sequence[datetime], task_ids: Collection[str]) -> TaskStates:
        runs: TaskStates = {}
        for run_id, task_id, index, state in self._instances(dates, task_ids):
            runs.setdefault(run_id, {})[task_id if index < 0 else f"{task_id}_{index}"] = state
        return runs

    def group_states(self, dates: Sequence[datetime], group_id: str) -> TaskStates:
        return self.task_states(dates, self._members(group_id))

    def count_group(self, dates: Sequence[datetime], group_id: str) -> int:
        return len(self._instances(dates, self._members(group_id)))

    def run_states(self, dates: Sequence[datetime], common_state: str | None) -> dict[str, str]:
        return dict(self._rows(self._of_runs(self._run.run_id, self._run.state).where(self._at(dates))))

    def date_before(self, moment: datetime) -> datetime | None:
        date = self._run.execution_date
        rows = self._rows(self._of_runs(date).where(date < moment).order_by(date.desc()).limit(1))
        return rows[0][0] if rows else None

    def absence(self, task_ids: Collection[str], group_id: str | None) -> Absence | None:
        if not (model := self._models.DagModel.get_current(self.dag_id)):
            return "dag", self.dag_id
        unzipped = pkgutil.resolve_name("airflow.utils.file:correct_maybe_zipped")
        if not os.path.exists(unzipped(model.fileloc)):
            return "file", self.dag_id
        if dag := self._dag():
            if group_id and not dag.has_task_group(group_id):
                return "group", group_id
            return next((("task", name) for name in task_ids if not dag.has_task(name)), None)
        return None

    def _dag(self) -> Any:
        return pkgutil.resolve_name("airflow.models.serialized_dag:SerializedDagModel").get_dag(self.dag_id)

    def _members(self, group_id: str) -> list[str]:
        group = (dag := self._dag()) and dag.task_group_dict.get(group_id)
        return [task.task_id for task in group.iter_tasks()] if group else []

    def _instances(self, dates: Sequence[datetime], task_ids: Collection[str]) -> list[Any]:
        ti = self._ti
        query = self._of_runs(ti.run_id, ti.task_id, ti.map_index, ti.state).join(ti.dag_run)
        return self._rows(query.where(self._at(dates), ti.task_id.in_(list(task_ids))))

    def _of_runs(self, *columns: Any) -> Any:
        from sqlalchemy import select

        return select(*columns).where(self._run.dag_id == self.dag_id)

    def _at(self, dates: Sequence[datetime]) -> Any:
        return self._run.execution_date.in_(dates)

    def _rows(self, query: Any) -> list[Any]:
        with pkgutil.resolve_name("airflow.utils.session:create_session")() as session:
            return list(session.execute(query))


def upstream(dag_id: str) -> Upstream:
    return _FromDatabase(dag_id) if IS_AIRFLOW_2 else _ThroughSupervisor(dag_id)


def can_be_asked() -> bool:
    """False in a process that has no Airflow behind it, such as a unit test's."""
    if not IS_AIRFLOW_2:
        return hasattr(importlib.import_module("airflow.sdk.execution_time.task_runner"), "SUPERVISOR_COMMS")
    from sqlalchemy import inspect

    engine = pkgutil.resolve_name("airflow.settings:engine")
    return bool(engine.dialect.name != "sqlite" or inspect(engine).has_table("dag_run"))


def status_of(error: Any) -> int | None:
    """What the API server replied, if it did. Under ``dags test`` its error is not wrapped."""
    detail = getattr(getattr(error, "error", None), "detail", None) or {}
    status: int | None = detail.get("status_code")
    return status or getattr(getattr(error, "response", None), "status_code", None)


def is_outage(error: BaseException) -> bool:
    """Whether the API server or the database gave no answer."""
    if status := status_of(error):
        return status >= 500 or status == 429
    return type(error).__name__ in (
        "AirflowRuntimeError",
        "OperationalError",
        "InterfaceError",
        "TimeoutError",
    )


def _parts(items: Sequence[T]) -> Iterator[list[T]]:
    return (list(items[start : start + _PER_CALL]) for start in range(0, len(items), _PER_CALL))
