"""The only module that knows which Airflow is installed."""

from __future__ import annotations

import copy
import importlib
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Any

import airflow
from airflow.providers.common.compat.sdk import conf

if TYPE_CHECKING:
    from airflow.providers.common.compat.sdk import Connection, Context
    from airflow.triggers.base import BaseTrigger

AIRFLOW = tuple(int(part) for part in airflow.__version__.split(".")[:2])
CONNECTION_FIELDS = ("conn_id", "conn_type", "host", "schema", "login", "password", "port", "extra")
_HEALTH_TIMEOUT = 2.0


def _load(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def reschedule_exception() -> Any:
    module = "airflow.sdk.exceptions" if AIRFLOW >= (3, 2) else "airflow.exceptions"
    return _load(module, "AirflowRescheduleException")


def execute_guard() -> Any:
    """The class that objects to ``execute()`` being called by anything but Airflow."""
    module = "airflow.sdk.bases.operator" if AIRFLOW >= (3, 0) else "airflow.models.baseoperator"
    return _load(module, "ExecutorSafeguard")


def first_poke_time(context: Context) -> float | None:
    """When a sensor in reschedule mode first ran, as Airflow's own sensors count it."""
    ti: Any = context["ti"]
    if hasattr(ti, "get_first_reschedule_date"):
        first = ti.get_first_reschedule_date(context)
    else:
        first_try = (ti.max_tries or 0) - (ti.task.retries or 0) + 1
        first = _load("airflow.sensors.base", "_orig_start_date")(
            dag_id=ti.dag_id,
            task_id=ti.task_id,
            run_id=ti.run_id,
            map_index=ti.map_index,
            try_number=first_try,
        )
    return first.timestamp() if first else None


def stock_timer(moment: float) -> BaseTrigger:
    """Airflow's own timer, which runs on a triggerer that lacks this package."""
    package = "airflow.providers.standard" if AIRFLOW >= (3, 0) else "airflow"
    timer: BaseTrigger = _load(f"{package}.triggers.temporal", "DateTimeTrigger")(
        moment=datetime.fromtimestamp(moment, UTC)
    )
    return timer


def triggerer_may_be_alive() -> bool:
    """False only if Airflow says, promptly, that no triggerer is."""
    try:
        if AIRFLOW < (3, 0):
            job = _load("airflow.jobs.triggerer_job_runner", "TriggererJobRunner").most_recent_job()
            return job is not None and bool(job.is_alive())
        base_url = conf.get("api", "base_url", fallback=None) or ""
        base_url = base_url if "://" in base_url else f"http://localhost:8080{base_url}"
        execution_url = conf.get("core", "execution_api_server_url", fallback=None) or base_url
        root = execution_url.rstrip("/").removesuffix("/execution")
        health = _load("httpx", "get")(f"{root}/api/v2/monitor/health", timeout=_HEALTH_TIMEOUT).json()
        # When its database is down, the API server calls everything unhealthy.
        return bool(
            health["triggerer"]["status"] == "healthy" or health["metadatabase"]["status"] != "healthy"
        )
    except Exception:
        return True


def has_asset_state() -> bool:
    return AIRFLOW >= (3, 3)


def event_trigger_class() -> Any:
    """The base of asset watchers, or a stand-in for them to refuse with."""
    return _load("airflow.triggers.base", "BaseEventTrigger" if AIRFLOW >= (3, 0) else "BaseTrigger")


def asset_stores(accessors: Any) -> list[Any]:
    """One state store for each asset of a watcher: equal watchers share a trigger, and Airflow lists none."""
    return [*getattr(accessors, "_by_name", {}).values()] or [accessors]


def capacity_option() -> str:
    return "capacity" if AIRFLOW >= (3, 0) else "default_capacity"


def get_fs(scheme: str, conn_id: str | None) -> Any:
    return _load("airflow.sdk.io" if AIRFLOW >= (3, 1) else "airflow.io", "get_fs")(scheme, conn_id)


def detach(connection: Connection, extra: dict[str, Any]) -> Connection:
    """A connection that is safe to use anywhere: on Airflow 3, ``extra_dejson`` calls the supervisor."""
    if AIRFLOW < (3, 0):
        return connection
    detached = _detached_class()(**{name: getattr(connection, name) for name in CONNECTION_FIELDS})
    detached.parsed_extra = extra
    return detached  # type: ignore[no-any-return]


@cache
def _detached_class() -> Any:
    from airflow.sdk import Connection

    class DetachedConnection(Connection):
        parsed_extra: dict[str, Any]

        @property
        def extra_dejson(self) -> dict[str, Any]:
            return copy.deepcopy(self.parsed_extra)

        def __deepcopy__(self, memo: object) -> Connection:
            return detach(self, self.parsed_extra)

    return DetachedConnection


def empty_dag_bag(folder: str) -> Any:
    module = "airflow.dag_processing.dagbag" if AIRFLOW >= (3, 2) else "airflow.models.dagbag"
    return _load(module, "DagBag")(folder, collect_dags=False)


def scheduler_timetable(dag: Any) -> Any:
    """From Airflow 3.2, a DAG's own timetable only describes the one that computes dates."""
    if AIRFLOW < (3, 2):
        return dag.timetable
    return _load("airflow.serialization.encoders", "coerce_to_core_timetable")(dag.timetable)
