"""What a task on a worker can learn from Airflow, or ask of it."""

from __future__ import annotations

import os
import pkgutil
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider._airflow import private, sdk
from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2, conf
from airflow_deferral_provider._airflow.xcoms import ids_of

if TYPE_CHECKING:
    from airflow.triggers.base import BaseTrigger

    from airflow_deferral_provider._airflow.sdk import Context

HEALTH_TIMEOUT = 2.0


def first_poke_time(context: Context) -> float | None:
    """When a sensor in reschedule mode first ran, as Airflow's own sensors count it."""
    ti: Any = context["ti"]
    if hasattr(ti, "get_first_reschedule_date"):
        first = ti.get_first_reschedule_date(context)
    else:
        first_try = (ti.max_tries or 0) - (ti.task.retries or 0) + 1
        first = pkgutil.resolve_name("airflow.sensors.base:_orig_start_date")(
            dag_id=ti.dag_id,
            task_id=ti.task_id,
            run_id=ti.run_id,
            map_index=ti.map_index,
            try_number=first_try,
        )
        first = first or (_start_of_an_earlier_try(ti, first_try) if ti.try_number > first_try else None)
    return first.timestamp() if first else None


def _start_of_an_earlier_try(ti: Any, try_number: int) -> Any:
    """On Airflow 2 a timeout in reschedule mode spans retries, and a try that deferred has no reschedule."""
    from airflow.models.taskinstancehistory import TaskInstanceHistory
    from airflow.utils.session import create_session

    with create_session() as session:
        query = session.query(TaskInstanceHistory.start_date)
        return query.filter_by(**ids_of(ti), try_number=try_number).scalar()


def current_context() -> Any:
    """None outside a task's run."""
    try:
        return sdk.get_current_context()
    except Exception:  # each version raises another
        return None


def stock_timer(moment: float) -> BaseTrigger:
    """Airflow's own timer, which runs on a triggerer that lacks this package."""
    package = "airflow" if IS_AIRFLOW_2 else "airflow.providers.standard"
    timer: type[Any] = pkgutil.resolve_name(f"{package}.triggers.temporal:DateTimeTrigger")
    return timer(moment=datetime.fromtimestamp(moment, UTC))  # type: ignore[no-any-return]


def triggerer_may_be_alive() -> bool:
    """False only if Airflow says, promptly, that no triggerer is."""
    try:
        return _database_knows_a_triggerer() if IS_AIRFLOW_2 else _api_server_knows_a_triggerer()
    except Exception:
        return True


def _database_knows_a_triggerer() -> bool:
    job = pkgutil.resolve_name("airflow.jobs.triggerer_job_runner:TriggererJobRunner").most_recent_job()
    return job is not None and bool(job.is_alive())


def _api_server_knows_a_triggerer() -> bool:
    import httpx

    base_url = conf.get("api", "base_url", fallback=None) or ""
    base_url = base_url if "://" in base_url else f"http://localhost:8080{base_url}"
    execution_url = conf.get("core", "execution_api_server_url", fallback=None) or base_url
    root = execution_url.rstrip("/").removesuffix("/execution")
    health = httpx.get(f"{root}/api/v2/monitor/health", timeout=HEALTH_TIMEOUT).json()
    # When its database is down, the API server calls everything unhealthy.
    return bool(health["triggerer"]["status"] == "healthy" or health["metadatabase"]["status"] != "healthy")


def call_execute(task: Any, context: Any) -> Any:
    """Call ``execute`` in the way by which an operator knows that Airflow is the caller."""
    if private.missing("adoption"):  # it was deferred under an older Airflow
        return task.execute(context=context)
    if IS_AIRFLOW_2:
        token = pkgutil.resolve_name("airflow.models.base:_sentinel")
        return task.execute(context=context, **{f"{type(task).__name__}__sentinel": token})
    from airflow.sdk.bases.operator import ExecutorSafeguard

    before = ExecutorSafeguard.tracker.set(task)
    try:
        return task.execute(context=context)
    finally:
        ExecutorSafeguard.tracker.reset(before)


def have_this_run_reported_promptly() -> None:
    """
    Keeps a job that ends just after the deferral from failing its task, on Airflow 3.

    If a task's output closes before its process can be reaped, its supervisor sleeps for five seconds. The
    executor then reports this run so late that the scheduler takes it for the resume, and fails the task.
    This child holds the output open until just after this process has gone, which wakes the supervisor.
    """
    if IS_AIRFLOW_2:
        return
    closes_with_this_process, _ = os.pipe()
    with suppress(OSError):
        subprocess.Popen(["/bin/sh", "-c", "read _; sleep 0.2"], stdin=closes_with_this_process)
    os.close(closes_with_this_process)
