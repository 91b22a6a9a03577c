"""What a worker does, once for the try, when a wait turns late."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from typing import Any

from airflow_deferral_provider._airflow.sdk import Stats


def announce(sensor: Any, context: Any, awaited: str, last_answer: str) -> None:
    Stats.incr("deferral.late", tags={"dag_id": sensor.dag_id, "task_id": sensor.task_id})
    given = sensor.on_late_callback or []
    for callback in given if isinstance(given, list | tuple) else [given]:
        own = copy.copy(context or {})  # a notifier adds its fields to it
        own.update(awaited=awaited, last_answer=last_answer)
        try:
            callback(*([own] if _takes_one_argument(callback) else [own, last_answer]))
        except (Exception, SystemExit):
            sensor.log.exception("on_late_callback failed. The wait goes on.")


def _takes_one_argument(callback: Callable[..., Any]) -> bool:
    try:
        inspect.signature(callback).bind(None)
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)  # it has no signature
    return True
