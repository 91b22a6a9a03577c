"""Airflow's side of deferring and resuming, which our sensors and adopted ones share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from airflow_deferral_provider._airflow.masker import masked


def defer_or_return(sensor: Any, run: Callable[[], Any], resume_at: str) -> Any:
    """Carry out a run, and defer if that is how it ends. Otherwise return the task's result."""
    # Before the run: loading these takes time, which would otherwise come out of min_deferral.
    from airflow_deferral_provider._airflow.worker import stock_timer
    from airflow_deferral_provider._runtime.worker import Handover
    from airflow_deferral_provider.triggers.base import trigger_for

    if isinstance(outcome := run(), Handover):
        trigger = trigger_for(**outcome.watch) if outcome.watch else stock_timer(outcome.recheck_at)
        sensor.defer(trigger=trigger, method_name=resume_at, timeout=outcome.timeout)
    return outcome


def failure_as_event(given: dict[str, Any]) -> dict[str, Any]:
    """From what Airflow passes to ``__fail__`` when a trigger has crashed or none has run."""
    lines = masked("".join(given.get("traceback") or ()))
    return {"status": "airflow", "error": given.get("error"), "traceback": lines}
