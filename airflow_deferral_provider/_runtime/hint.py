"""One poke in a worker's place. A helper process runs this, and so does ``testing``."""

from __future__ import annotations

from typing import Any

from airflow_deferral_provider._contract.answer import Answer, Fault
from airflow_deferral_provider._runtime.runner import MAX_MESSAGE, Reported
from airflow_deferral_provider._runtime.secrets import scrub
from airflow_deferral_provider.sources import LastingFault, PassingFault


class Unfit(Reported):
    """No helper can do this poke. The cause speaks of the triggerer as "it"."""

    def __init__(self, cause: str, cure: str, *, passing: bool = False) -> None:
        super().__init__(Fault(_safe(cause), passing, cure=cure))


def hint(task: Any, context: Any, memo: dict[str, Any]) -> Answer | Fault:
    """``memo`` is what the worker's run left for this one."""
    try:
        if not hasattr(task, "_deferral_run"):
            cure = "Give the triggerer the workers' DAG files, [deferral] adopt_sensors and adopt_dags."
            raise Unfit("in its copy of the DAG, this sensor does not defer", cure)
        answer: Answer = task._deferral_run(context).hint(memo)  # noqa: SLF001
    except BaseException as error:
        return fault_of(error)
    return answer


def fault_of(error: BaseException) -> Fault:
    if isinstance(error, Reported):
        return error.fault
    if isinstance(error, PassingFault):
        return Fault(_safe(str(error)), True, error.until, error.missing)
    is_worded = isinstance(error, LastingFault)
    return Fault(_safe(str(error) if is_worded else f"{type(error).__name__}: {error}"), passing=False)


def answer_or_raise(outcome: Answer | Fault) -> Answer:
    if isinstance(outcome, Fault):
        raise Reported(outcome)
    return outcome


def _safe(message: str) -> str:
    return " ".join(scrub(message, None).split())[:MAX_MESSAGE]
