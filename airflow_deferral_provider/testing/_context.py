"""The context that Airflow gives a task, as far as it follows from the task and a logical date."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from datetime import datetime
from types import SimpleNamespace
from typing import Any

import pendulum

from airflow_deferral_provider._airflow import sdk, timetables
from airflow_deferral_provider.testing._guards import stored

_NAME = "test"


class TaskInstance:
    try_number = 1
    max_tries = 0
    run_id = _NAME
    next_method: str | None = None

    def __init__(self, task: Any, start_date: datetime, map_index: int, results: dict[str, Any]) -> None:
        self.dag_id: str = task.dag_id if task.has_dag() else _NAME
        self.task_id: str = task.task_id
        self.start_date = start_date
        self.map_index = map_index
        self.xcoms: dict[str, Any] = {}
        self._results = results

    def xcom_push(self, key: str, value: Any) -> None:
        self.xcoms[key] = stored(f"the XCom {key}", value)

    def xcom_pull(
        self,
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str = "return_value",
        *,
        default: Any = None,
        **_: Any,
    ) -> Any:
        if not isinstance(task_ids, str | None):
            return [self.xcom_pull(task_id, key=key, default=default) for task_id in task_ids]
        value = (
            self.xcoms.get(key) if task_ids in (None, self.task_id) else self.result_of(task_ids or "", key)
        )
        return default if value is None else value

    def result_of(self, task_id: str, key: str) -> Any:
        """Any other key names a part of the result, as it does under ``multiple_outputs``."""
        result = copy.deepcopy(self._results.get(task_id))
        return result if key == "return_value" else result.get(key) if isinstance(result, Mapping) else None

    def get_first_reschedule_date(self, context: Any) -> datetime:
        return self.start_date


def usual_context(task: Any, ti: TaskInstance, logical_date: datetime | None) -> dict[str, Any]:
    """A run without a logical date has none of the values that follow from one."""
    dag = task.dag if task.has_dag() else None
    dates = _dates(dag, pendulum.instance(logical_date).in_timezone("UTC")) if logical_date else {}
    run = SimpleNamespace(
        dag_id=ti.dag_id,
        run_id=ti.run_id,
        run_type="scheduled",
        conf={},
        start_date=ti.start_date,
        run_after=dates.get("data_interval_end", ti.start_date),
        **{name: dates.get(name) for name in ("logical_date", "data_interval_start", "data_interval_end")},
    )
    return {
        **dates,
        "dag": dag,
        "dag_run": run,
        "run_id": ti.run_id,
        "params": _values_of(dag.params if dag else {}) | _values_of(task.params),
        "macros": sdk.macros(),
        "var": {kind: sdk.VariableAccessor(deserialize_json=kind == "json") for kind in ("json", "value")},
        "conn": sdk.ConnectionAccessor(),
    }


def _dates(dag: Any, date: pendulum.DateTime) -> dict[str, Any]:
    start, end = timetables.data_interval(dag.timetable, date) if dag else (date, date)
    return {
        "logical_date": date,
        **({"execution_date": date} if sdk.IS_AIRFLOW_2 else {}),
        "data_interval_start": start,
        "data_interval_end": end,
        "ds": date.strftime("%Y-%m-%d"),
        "ds_nodash": date.strftime("%Y%m%d"),
        "ts": date.isoformat(),
        "ts_nodash": date.strftime("%Y%m%dT%H%M%S"),
        "ts_nodash_with_tz": date.isoformat().replace("-", "").replace(":", ""),
    }


def _values_of(params: Mapping[str, Any] | Any) -> dict[str, Any]:
    """Airflow's own mapping raises for a parameter without a default, unless it is dumped."""
    return dict(params.dump() if hasattr(params, "dump") else params)
