"""A helper process is one more worker, for one poke. ``testing`` does the same in its own process."""

from __future__ import annotations

import math
from typing import Any

from airflow_deferral_provider._checks.faults import fault_of
from airflow_deferral_provider._contract import memory
from airflow_deferral_provider._contract.answer import Answer, Fault
from airflow_deferral_provider._contract.records import Poke
from airflow_deferral_provider._worker.check import Try
from airflow_deferral_provider._worker.sensor import ManagedSensor


def answer_of(task: object, context: Any, passed_on: dict[str, Any]) -> Answer | Fault:
    """Whether a worker's poke would end the wait."""
    if not isinstance(task, ManagedSensor):
        cure = "Give the triggerer the workers' DAG files, [deferral] adopt_sensors and adopt_dags."
        return Fault("in its copy of the DAG, this sensor does not defer", passing=False, cure=cure)
    try:
        poke = _poke(task._deferral_try(context), passed_on)  # noqa: SLF001
    except BaseException as error:  # it would end the task, and only a worker may do that
        return _lasting(error)
    if poke.fault:
        return poke.fault
    # Some pokes raise until what they wait for exists. Only an error that is new needs a worker.
    if poke.error and poke.silenced != passed_on.get("silenced"):
        return _lasting(poke.error)
    if not poke.done:
        return Answer.not_yet(poke.why_not_yet, until=poke.until if poke.holds_from is None else None)
    return Answer.found(fingerprint=(poke.answer and poke.answer.fingerprint) or "true")


def _poke(current: Try, passed_on: dict[str, Any]) -> Poke:
    check = current.check
    # The trigger keeps the quiet period, since it sees all the pokes.
    current.check = check._replace(rules=lambda: check.rules()._replace(quiet_period=0))
    # For an adopted sensor, 0.2.0 passed on only what was silenced.
    state = memory.parse({"started_at": 0, "deadline": math.inf, "arguments": {}, **passed_on})
    current.go_on_from(state._replace(deferred_at=current.now()))
    return check.poke(current).poke


def _lasting(error: BaseException) -> Fault:
    return fault_of(error)._replace(passing=False, until=None)
