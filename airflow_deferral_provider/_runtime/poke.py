"""One poke on a worker: ask the source, apply the sensor's judge, and return what was learnt."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider._contract import telling, troubles, worker
from airflow_deferral_provider._contract.answer import Fault
from airflow_deferral_provider._contract.plain import readable
from airflow_deferral_provider._contract.records import Poke, Rules, TryState
from airflow_deferral_provider._runtime import one_off
from airflow_deferral_provider._runtime.secrets import (
    DIGEST_KEY,
    can_store,
    digest_of,
    scrub,
    shown,
    without_credentials,
)
from airflow_deferral_provider._runtime.surroundings import surroundings
from airflow_deferral_provider.sources import Answer, Condition, LastingFault, PassingFault

#: With these, a user's code has said how the task is to end. Not even ``silent_fail`` overrules that.
_DECISIONS = (
    sdk.AirflowSkipException,
    sdk.AirflowFailException,
    sdk.AirflowSensorTimeout,
    sdk.AirflowRescheduleException,
)


class Sensor(Protocol):
    """What the runtime uses of a ``BaseDeferrableSensor``, which documents each of these."""

    task_id: str
    template_fields: Collection[str]
    pinned_fields: Sequence[str]
    source_class: Any
    optional_conn_id: str | None

    @property
    def log(self) -> Any: ...
    def condition(self) -> Condition: ...
    def describe(self) -> str: ...
    def read_context(self, context: Any, started_at: datetime) -> None: ...
    def own_hook(self) -> Any: ...
    def answer_judge(self) -> Callable[[Answer, Any], Any] | None: ...
    def before_waiting(self, context: Any) -> Mapping[str, Any] | None: ...
    def announce_job(self, context: Any) -> None: ...
    def refuse_ignored_overrides(self) -> None: ...
    def cancel_request(self) -> Condition | None: ...
    def send_once(self, request: Condition) -> Answer: ...
    def poke(self, context: Any) -> Any: ...


class _Result(sdk.PokeReturnValue):
    """It equals the boolean that the official sensor's ``poke()`` returns, for code that compares them."""

    def __eq__(self, other: object) -> bool:
        return self.is_done == other if isinstance(other, bool) else self is other

    __hash__ = object.__hash__


class Look(NamedTuple):
    poke: Poke
    #: What a trigger would have to watch, and why none can.
    condition: Condition | None = None
    obstacle: troubles.Trouble | None = troubles.NOTHING_TO_WATCH
    #: The poke as Airflow's ``poke()`` would return it.
    result: Any = False
    #: No source can repeat it, so a helper process does.
    runs_users_code: bool = False


def look(sensor: Sensor, rules: Rules, state: TryState, context: Any) -> Look:
    condition = hook = answer = seen = None
    try:
        condition = _condition_of(sensor)
        hook = sensor.own_hook()
        conn_id = condition.get("conn_id")
        connection = one_off.look_up(conn_id, optional=hook is not None or conn_id == sensor.optional_conn_id)
        runner = one_off.runner_for(sensor.source_class, connection, condition, rules.request_timeout, hook)
        asking = runner.check_once(condition)
        if conn_id and connection is None:
            # Settled here, so that a triggerer whose look-up fails never falls back to its own credentials.
            condition = {**condition, "conn_id": None}
        elif conn_id:
            condition = {**condition, DIGEST_KEY: digest_of(connection)}
        answer, seen = worker.settle(rules, state, one_off.run(asking), surroundings.get().clock.time())
        condition = {**condition, **(answer.for_trigger or {})}
        result = _judge(sensor, answer, context)
        poke = with_result(Poke(answer, seen=seen), result)
    except Exception as error:
        if isinstance(error, LastingFault) and condition is not None and not rules.silent_fail:
            error.args = (f"While waiting for {rules.awaited}: {error}",)
        poke, result = with_error(Poke(answer, seen=seen), error), False
    if hook is not None:
        return Look(poke, None, None, result, runs_users_code=True)
    return Look(poke, condition, _obstacle(condition), result)


def has_effect(sensor: Sensor) -> bool:
    try:
        return one_off.find_source(sensor.source_class).has_effect(sensor.condition())
    except Exception:  # a bad argument, with which no check is made
        return False


def with_result(poke: Poke, result: Any) -> Poke:
    value = result.xcom_value if isinstance(result, sdk.PokeReturnValue) else None
    return poke._replace(done=bool(result), value=value, fault=None, error=None)


def with_error(poke: Poke, error: Exception) -> Poke:
    if isinstance(error, _DECISIONS):
        raise error
    fault = Fault(scrub(str(error), None), passing=False)
    if isinstance(error, PassingFault):
        fault = Fault(fault.message, True, error.until, error.missing)
    return poke._replace(done=False, fault=fault, error=error)


def explained(poke: Poke) -> Poke:
    """With a note that says all that is known of why the wait goes on."""
    answer = poke.answer
    if answer is None or poke.done or poke.fault:
        return poke
    if answer.state == "found":
        seen = next((each for each in (poke.value, answer.shown) if each is not None), answer.value)
        answer = answer._replace(note=telling.TURNED_DOWN, shown=seen)
    return poke._replace(answer=answer._replace(note=in_words(answer), shown=None))


def in_words(answer: Answer) -> str:
    note = without_credentials(f"{answer.note:.500}")
    return note if answer.shown is None else f"{note}; the value is {shown(answer.shown)}"


def describe(sensor: Sensor) -> str:
    try:
        return without_credentials(f"{masked(sensor.describe()):.1000}")
    except Exception:  # a bad argument, which the poke reports
        return sensor.task_id


def _condition_of(sensor: Sensor) -> Condition:
    try:
        inspect.signature(sensor.condition).bind()
    except (TypeError, ValueError):
        raise LastingFault(
            f"{type(sensor).__name__} has an attribute of its own named 'condition', which hides the method "
            "that says what the sensor waits for. Rename that attribute."
        ) from None
    sensor.refuse_ignored_overrides()
    return sensor.condition()


def _judge(sensor: Sensor, answer: Answer, context: Any) -> Any:
    if answer.state == "failed":
        raise LastingFault(answer.note)
    judge = sensor.answer_judge()
    verdict = answer.state == "found" and (judge is None or judge(answer, context))
    if isinstance(verdict, sdk.PokeReturnValue):
        return _Result(bool(verdict), verdict.xcom_value)
    return _Result(is_done=True, xcom_value=readable(answer.value)) if verdict else False


def _obstacle(condition: Condition | None) -> troubles.Trouble | None:
    if condition is None:
        return troubles.NOTHING_TO_WATCH
    unstorable = (name for name, value in condition.items() if not can_store(name, value))
    return next(map(troubles.unstorable, unstorable), None)
