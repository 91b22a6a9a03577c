"""One poke in a worker's place. A helper process runs this, and so does ``testing``."""

from __future__ import annotations

from typing import Any

from airflow_deferral_provider._contract.answer import Answer, Fault
from airflow_deferral_provider._runtime.runner import Reported, fault_of, safe_message


class Unfit(Reported):
    """No helper can do this poke. The cause speaks of the triggerer as "it"."""

    def __init__(self, cause: str, cure: str, *, passing: bool = False) -> None:
        super().__init__(Fault(safe_message(cause), passing, cure=cure))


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


def answer_or_raise(outcome: Answer | Fault) -> Answer:
    if isinstance(outcome, Fault):
        raise Reported(outcome)
    return outcome
