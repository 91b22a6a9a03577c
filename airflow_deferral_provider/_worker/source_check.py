"""The poke of a sensor that has a source: ask the source, and then the sensor's judge."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._checks import blocking
from airflow_deferral_provider._checks.faults import fault_of
from airflow_deferral_provider._checks.secrets import can_store, digest_of
from airflow_deferral_provider._contract import reporting, troubles, worker
from airflow_deferral_provider._contract.plain import readable
from airflow_deferral_provider._contract.records import Poke, Trouble
from airflow_deferral_provider._status.words import words_of
from airflow_deferral_provider._worker import memory, pinning
from airflow_deferral_provider._worker.check import InHelper, InTriggerer, Result, Try, with_result
from airflow_deferral_provider.sources import Answer, Condition, LastingFault, Source

#: With these, a user's code has said how the task is to end. Not even ``silent_fail`` overrules that.
_DECISIONS = (
    sdk.AirflowSkipException,
    sdk.AirflowFailException,
    sdk.AirflowSensorTimeout,
    sdk.AirflowRescheduleException,
)


class _Returned(sdk.PokeReturnValue):
    """It equals the boolean that the official sensor's ``poke()`` returns, for code that compares them."""

    def __eq__(self, other: object) -> bool:
        return self.is_done == other if isinstance(other, bool) else self is other

    __hash__ = object.__hash__


class SourceCheck(NamedTuple):
    """``BaseDeferrableSensor`` documents each of these. They are read anew for each poke."""

    source: Callable[[], type[Source] | str | None]
    condition: Callable[[], Condition]
    own_hook: Callable[[], Any]
    judge: Callable[[], Callable[[Answer, Any], Any] | None]
    optional_conn_id: Callable[[], str | None]

    def poke(self, current: Try) -> Result:
        (poke, meanwhile), _ = self._ask(current, current.context)
        return Result(_explained(poke), meanwhile)

    def poke_for_a_caller(self, current: Try, context: Any) -> Any:
        """What the sensor's ``poke()`` gives a subclass or a test that calls it."""
        (poke, _), returned = self._ask(current, context)
        current.last_poke = poke
        if poke.answer:
            current.state = current.state._replace(seen=poke.seen)
        if poke.error:
            raise poke.error
        return returned

    def has_effect(self) -> bool:
        try:
            return blocking.find_source(self.source()).has_effect(self.condition())
        except Exception:  # a bad argument, with which no check is made
            return False

    def _ask(self, current: Try, context: Any) -> tuple[Result, Any]:
        """Also returns what Airflow's own ``poke()`` would."""
        if error := _get_ready(current, context):
            return Result(_with_error(Poke(), error), troubles.NOTHING_TO_WATCH), False
        rules, judge = current.rules, self.judge()
        watch = hook = answer = seen = None
        try:
            watch = InTriggerer(self.source(), self.condition(), None, current.check.request_timeout)
            hook, condition = self.own_hook(), watch.condition
            conn_id = condition.get("conn_id")
            is_optional = hook is not None or conn_id == self.optional_conn_id()
            connection = blocking.look_up(conn_id, optional=is_optional)
            watch = _on_connection(watch, connection)
            answer = blocking.check(watch.source, connection, condition, watch.request_timeout, hook)
            answer, seen = worker.settle(rules, current.state, answer, current.now())
            watch = watch._replace(condition={**watch.condition, **(answer.for_trigger or {})})
            returned = _judged(answer, judge, context)
            poke = with_result(Poke(answer, seen=seen), returned)
        except Exception as error:
            if isinstance(error, LastingFault) and watch and not rules.silent_fail:
                error.args = (f"While waiting for {rules.awaited}: {error}",)
            poke, returned = _with_error(Poke(answer, seen=seen), error), False
        if hook is not None:
            return Result(poke._replace(trust="earned"), InHelper()), returned
        # A team's connection may differ from the triggerer's in its secrets alone, which no digest covers.
        needs_a_worker = judge or sdk.conf.getboolean("core", "multi_team", fallback=False)
        poke = poke._replace(trust="confirm" if needs_a_worker else "counts")
        return Result(poke, _if_storable(watch)), returned


def poke_of_a_subclass(own_poke: Callable[[Any], Any], current: Try) -> Result:
    """It may call ``SourceCheck.poke_for_a_caller``, and do anything around that."""
    current.last_poke = Poke()
    try:
        returned = own_poke(current.context)
        poke = with_result(current.last_poke, returned)
    except Exception as error:
        poke = _with_error(current.last_poke, error)
    if current.check.job and not current.state.started_work:
        return Result(_explained(poke), troubles.NOTHING_TO_WATCH)  # only a worker may start the job
    return Result(_explained(poke)._replace(trust="earned"), InHelper())


def _get_ready(current: Try, context: Any) -> Exception | None:
    """Let the sensor read its context, and start its job. Returns what has kept either from working."""
    job = None if current.state.started_work else current.check.job
    try:
        current.read_context(context)
        attributes = job.start() if job else {}
    except Exception as error:
        return error
    if job:
        pinning.restore(current.check.task, attributes)
        arguments = {**current.state.arguments, **attributes}
        current.state = current.state._replace(arguments=arguments, started_work=True)
        memory.save(current.ti, current.state)
        job.announce()
    current.refresh_rules()
    return None


def _on_connection(watch: InTriggerer, connection: sdk.Connection | None) -> InTriggerer:
    if connection is not None:
        return watch._replace(connection_digest=digest_of(connection))
    if watch.condition.get("conn_id"):
        # Settled here, so that a triggerer whose look-up fails never falls back to its own credentials.
        return watch._replace(condition={**watch.condition, "conn_id": None})
    return watch


def _judged(answer: Answer, judge: Callable[[Answer, Any], Any] | None, context: Any) -> Any:
    if answer.state == "failed":
        raise LastingFault(answer.note)
    verdict = answer.state == "found" and (judge is None or judge(answer, context))
    if isinstance(verdict, sdk.PokeReturnValue):
        return _Returned(bool(verdict), verdict.xcom_value)
    return _Returned(is_done=True, xcom_value=readable(answer.value)) if verdict else False


def _with_error(poke: Poke, error: Exception) -> Poke:
    if isinstance(error, _DECISIONS):
        raise error
    return poke._replace(done=False, fault=fault_of(error), error=error)


def _explained(poke: Poke) -> Poke:
    """With all that is known of why the wait goes on."""
    answer = poke.answer
    if answer is None or poke.done or poke.fault:
        return poke
    if answer.state == "found":
        seen = next((each for each in (poke.value, answer.shown) if each is not None), answer.value)
        answer = answer._replace(note=reporting.TURNED_DOWN, shown=seen)
    return poke._replace(words=words_of(answer))


def _if_storable(watch: InTriggerer | None) -> InTriggerer | Trouble:
    if watch is None:
        return troubles.NOTHING_TO_WATCH
    unstorable = (name for name, value in watch.condition.items() if not can_store(name, value))
    return next(map(troubles.unstorable, unstorable), watch)
