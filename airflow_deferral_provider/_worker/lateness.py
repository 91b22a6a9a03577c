"""What a worker does, once for the try, when a wait turns late."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from typing import Any

from airflow_deferral_provider._airflow.sdk import Stats
from airflow_deferral_provider._contract.records import Poke
from airflow_deferral_provider._worker.check import Try


def announce(current: Try, poke: Poke) -> None:
    task = current.check.task
    last_answer = f"no answer: {poke.fault.message}" if poke.fault else poke.why_not_yet or "not yet"
    Stats.incr("deferral.late", tags={"dag_id": task.dag_id, "task_id": task.task_id})
    for callback in current.check.on_late:
        own = copy.copy(current.context or {})  # a notifier adds its fields to it
        own.update(awaited=current.rules.awaited, last_answer=last_answer)
        try:
            callback(*([own] if _takes_one_argument(callback) else [own, last_answer]))
        except (Exception, SystemExit):
            task.log.exception("on_late_callback failed. The wait goes on.")


def _takes_one_argument(callback: Callable[..., Any]) -> bool:
    try:
        inspect.signature(callback).bind(None)
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)  # it has no signature
    return True
