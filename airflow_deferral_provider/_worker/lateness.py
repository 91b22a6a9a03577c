"""What a worker does, once for the try, when a wait turns late."""

from __future__ import annotations

import copy
import inspect
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

from airflow_deferral_provider._airflow.sdk import Stats
from airflow_deferral_provider._checks.settings import default_late_callback
from airflow_deferral_provider._contract.records import Poke
from airflow_deferral_provider._worker.check import Try


def announce(current: Try, poke: Poke) -> None:
    task = current.check.task
    last_answer = f"no answer: {poke.fault.message}" if poke.fault else poke.why_not_yet or "not yet"
    Stats.incr("deferral.late", tags={"dag_id": task.dag_id, "task_id": task.task_id})
    for callback in _callbacks(current):
        own = copy.copy(current.context or {})  # a notifier adds its fields to it
        own.update(awaited=current.rules.awaited, last_answer=last_answer)
        try:
            callback(*([own] if _takes_one_argument(callback) else [own, last_answer]))
        except (Exception, SystemExit):
            task.log.exception("on_late_callback failed. The wait goes on.")


def load_callback(path: str) -> Callable[..., Any]:
    """A function, a notifier, or the class of a notifier that takes no arguments."""
    callback: Callable[..., Any] = pkgutil.resolve_name(path)
    if isinstance(callback, type):
        callback = callback()
    if not callable(callback):
        raise TypeError(f"{path} is neither a function nor a notifier")
    return callback


def _callbacks(current: Try) -> Sequence[Callable[..., Any]]:
    if current.check.on_late is not None or not (path := default_late_callback()):
        return current.check.on_late or ()
    try:
        return [load_callback(path)]
    except (Exception, SystemExit):
        current.check.task.log.exception("[deferral] on_late_callback cannot be loaded. The wait goes on.")
        return []


def _takes_one_argument(callback: Callable[..., Any]) -> bool:
    try:
        inspect.signature(callback).bind(None)
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)  # it has no signature
    return True
