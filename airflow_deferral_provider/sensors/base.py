"""The contract: how any wait ends, in every mode. ``docs/contract.md`` states it."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

from airflow.providers.common.compat.sdk import (
    AirflowFailException,
    AirflowSensorTimeout,
    AirflowSkipException,
    AirflowTaskTimeout,
    BaseSensorOperator,
    PokeReturnValue,
    conf,
)

from airflow_deferral_provider import _compat, _json, _pace
from airflow_deferral_provider._errors import LastingFault, PassingFault
from airflow_deferral_provider._secrets import can_store, masked
from airflow_deferral_provider._settings import Settings
from airflow_deferral_provider.sensors import _rechecks
from airflow_deferral_provider.sensors._check_once import check_once, look_up
from airflow_deferral_provider.sensors._rechecks import Trouble
from airflow_deferral_provider.sensors._state import TryState
from airflow_deferral_provider.sources import Answer, Source

if TYPE_CHECKING:
    from airflow.providers.common.compat.sdk import Context
    from airflow.triggers.base import BaseTrigger


class BaseDeferrableSensor(BaseSensorOperator):
    """
    Waits for :meth:`condition` to hold at :attr:`source`, in poke, reschedule or deferred mode.

    :param deferrable: wait in the triggerer, whatever ``mode`` says. By default
        ``[operators] default_deferrable`` decides.
    """

    #: Checks the condition, on workers and in the triggerer.
    source: ClassVar[type[Source]]

    #: The class in ``airflow_deferral_provider.triggers``. By name, to keep DAG files quick to import.
    _trigger_name: ClassVar[str] = "SourceTrigger"
    #: Where a subclass of the official sensor would build its own hook.
    _hook_attributes: ClassVar[tuple[str, ...]] = ()
    #: A connection that need not exist.
    _optional_conn_id: ClassVar[str | None] = None
    #: False where the source names the time at which the condition will hold.
    _polls: ClassVar[bool] = True

    def __init__(self, *, deferrable: bool | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if deferrable is None:
            deferrable = conf.getboolean("operators", "default_deferrable", fallback=False)
        self.deferrable = deferrable

    def condition(self) -> dict[str, Any]:
        """What to wait for, as plain JSON built from the rendered arguments. ``"conn_id"`` names the connection."""
        raise NotImplementedError(f"{type(self).__name__} must override condition()")

    def describe(self) -> str:
        """What is awaited, for logs and errors: "Waiting for ..."."""
        return json.dumps(masked(self.condition()), default=str, ensure_ascii=False)

    @property
    def _judges(self) -> bool:
        """Whether a user's callable has a say, so that only a worker can end the wait."""
        return False

    def _judge(self, answer: Answer, context: Context) -> Any:
        """Apply the user's callables to what was found. Returns a truth value or a ``PokeReturnValue``."""
        return True

    def _own_hook(self) -> Any:
        """The hook, as a subclass that overrides one of ``_hook_attributes`` builds it."""
        return None

    def _result(self, value: Any, context: Context) -> Any:
        """What the task returns for the value that was found."""
        return value

    # One poke.

    _condition: dict[str, Any] | None = None
    _answer: Answer | None = None

    def poke(self, context: Context) -> bool | PokeReturnValue:
        self._condition = condition = self.condition()
        hook = self._own_hook() if self._overrides(*self._hook_attributes) else None
        conn_id = condition.get("conn_id")
        connection = look_up(conn_id, optional=hook is not None or conn_id == self._optional_conn_id)
        if conn_id and connection is None:
            # Settled here, so that a triggerer whose look-up fails never falls back to its own credentials.
            self._condition = {**condition, "conn_id": None}
        self._answer = answer = check_once(self.source, connection, condition, hook)
        if answer.state == "failed":
            raise LastingFault(masked(answer.note))
        verdict = answer.state == "found" and self._judge(answer, context)
        if isinstance(verdict, PokeReturnValue):
            return verdict
        return PokeReturnValue(is_done=True, xcom_value=answer.value) if verdict else False

    def _overrides(self, *names: str) -> str | None:
        """The first of these attributes that a class from outside this package replaces."""
        for name in names:
            owner = next(cls for cls in type(self).__mro__ if name in vars(cls))
            if not owner.__module__.startswith("airflow_deferral_provider."):
                return name
        return None

    # The wait.

    def execute(self, context: Context) -> Any:
        with self._never_fail():
            rescheduled = self.reschedule and not self.deferrable
            self._begin((_compat.first_poke_time(context) if rescheduled else None) or time.time())
            self.log.info("Waiting for %s.", self._awaited())
            return self._wait(context)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        # Airflow's version would fail the task when a trigger crashes or none runs, and under soft_fail
        # would turn every error into a skip.
        if next_method == "__fail__":
            return self.execute_complete(
                context, {"status": "airflow", "error": (next_kwargs or {}).get("error")}
            )
        return getattr(self, next_method)(context, **(next_kwargs or {}))

    def execute_complete(self, context: Context, event: Any = None) -> Any:
        """Carry on after a deferral."""
        with self._never_fail():
            self._restore(context)
            if not isinstance(event, dict):  # from Airflow's own timer
                return self._wait(context)
            if event.get("status") == "found":
                return self._succeed(self._value_in(event, context), context)
            # While workers get answers, an outage in the triggerer is not the source's.
            if "outage_since" in event and not self._state.fallback:
                self._state.outage_since = event["outage_since"]
            return self._wait(context, _rechecks.reported_by(event))

    def _begin(self, started_at: float) -> None:
        self._settings = Settings.load()
        rendered = {name: _json.encode(getattr(self, name)) for name in self.template_fields}
        arguments = {name: value for name, value in rendered.items() if can_store(name, value)}
        self._state = TryState(started_at, started_at + self.timeout, arguments)

    def _restore(self, context: Context) -> None:
        """Go back to the first run's deadline and arguments: Airflow has rendered the templates afresh."""
        state = TryState.load(context)
        if state is None:
            started = getattr((context or {}).get("ti"), "start_date", None)
            self._begin(started.timestamp() if isinstance(started, datetime) else time.time())
            return
        self._settings, self._state = Settings.load(), state
        for name, value in state.arguments.items():
            setattr(self, name, _json.decode(value))

    def _value_in(self, event: dict[str, Any], context: Context) -> Any:
        if not event["complete"]:
            try:
                if isinstance(result := self.poke(context), PokeReturnValue):
                    return result.xcom_value
            except (PassingFault, LastingFault) as fault:
                self.log.warning("%s", fault)
            self.log.warning(
                "What the trigger found was too large or too secret for its event, and cannot be read "
                "again. The task returns only the part that the event held."
            )
        return json.loads(event["json"])

    def _wait(self, context: Context, trouble: Trouble | None = None) -> Any:
        faults = 0
        while True:
            self._stop_at_execution_timeout()
            result, error = self._try_poke(context)
            if result:
                if trouble and trouble.kind != self._state.fallback:
                    self.log.warning("%s, so a worker poked. %s", trouble.cause, trouble.cure)
                return self._succeed(
                    result.xcom_value if isinstance(result, PokeReturnValue) else None, context
                )
            self._stop_if_out_of_time(error, trouble)
            if self.deferrable:
                self._defer(context, error, trouble)
            faults = faults + 1 if isinstance(error, PassingFault) else 0
            self._pause(error, faults)

    def _try_poke(self, context: Context) -> tuple[Any, Exception | None]:
        """Poke, and return the result and any error that is to be waited out."""
        state = self._state
        self._condition = self._answer = None
        try:
            result = self.poke(context)
        except (AirflowSkipException, AirflowFailException, AirflowSensorTimeout):
            raise
        except PassingFault as fault:
            if state.outage_since is None:
                state.outage_since = time.time()
                self.log.warning("The source gives no answer; still trying: %s", fault)
            return False, fault
        except Exception as error:
            if self.silent_fail:
                self.log.exception("The poke failed; carrying on because silent_fail is set.")
                return False, error
            if isinstance(error, LastingFault) and self._condition is not None:
                error.args = (f"While waiting for {self._awaited()}: {error}",)
            raise
        if state.outage_since is not None:
            self.log.info("The source answers again after %.0f s.", time.time() - state.outage_since)
            state.outage_since = None
        return result, None

    def _succeed(self, value: Any, context: Context) -> Any:
        self.log.info("The wait for %s is over after %s.", self._awaited(), self._waited())
        return self._result(value, context)

    # Giving up.

    @property
    def _execution_deadline(self) -> float:
        # Airflow 3 does not enforce it while a task is deferred. In the other modes it limits one run.
        if self.deferrable and self.execution_timeout is not None:
            return self._state.started_at + self.execution_timeout.total_seconds()
        return math.inf

    def _stop_at_execution_timeout(self) -> None:
        if time.time() >= self._execution_deadline:
            raise AirflowTaskTimeout(
                f"execution_timeout passed after {self._waited()} waiting for {self._awaited()}"
            )

    def _stop_if_out_of_time(self, error: Exception | None, trouble: Trouble | None) -> None:
        state, now = self._state, time.time()
        if error and not self.silent_fail:
            assert state.outage_since is not None
            if now >= min(state.deadline, state.outage_since + self._settings.max_outage):
                raise PassingFault(
                    f"No answer about {self._awaited()} after {self._waited()}. Last error: {error}"
                )
        if now < state.deadline:
            return
        message = f"Timed out after {self._waited()} waiting for {self._awaited()}"
        if note := (f"the last poke failed: {error}" if error else self._answer and self._answer.note):
            message += f" ({masked(note)})"
        if trouble:
            message += f". {trouble.cause}"
        # A skip leaves the run green, so it takes a source that says "not there".
        if self.soft_fail and error is None:
            raise AirflowSkipException(message)
        raise AirflowSensorTimeout(message)

    @contextmanager
    def _never_fail(self) -> Iterator[None]:
        try:
            yield
        except (Exception, AirflowTaskTimeout) as error:
            not_failures = (AirflowSkipException, AirflowSensorTimeout, _compat.reschedule_exception())
            if self.never_fail and not isinstance(error, not_failures):
                raise AirflowSkipException(f"Skipping because never_fail is set: {error}") from error
            raise

    # Between pokes.

    @property
    def _max_wait(self) -> float | None:
        return self.max_wait.total_seconds() if self.max_wait else None

    def _interval(self) -> float:
        if not self.exponential_backoff:
            return self.poke_interval
        return _pace.backed_off(self.poke_interval, time.time() - self._state.started_at, self._max_wait)

    def _held_until(self, error: Exception | None) -> float:
        """The time before which the source says that there is no point in asking."""
        return getattr(error if isinstance(error, PassingFault) else self._answer, "until", None) or 0.0

    def _pause(self, error: Exception | None, faults: int) -> None:
        state, held_until = self._state, self._held_until(error)
        interval = _pace.after_faults(self._interval(), faults) if self._polls or not held_until else 0
        wake_at = min(max(time.time() + interval, held_until), state.deadline)
        if self.reschedule:
            raise _compat.reschedule_exception()(datetime.fromtimestamp(wake_at, UTC))
        while (left := wake_at - time.time()) > 0:
            time.sleep(min(left, 5))  # in slices, to follow a clock that is set

    def _defer(self, context: Context, error: Exception | None, reported: Trouble | None) -> NoReturn:
        state, now = self._state, time.time()
        if reported is _rechecks.CRASHED:
            state.crashed_at = now
        unwatchable = self._why_no_trigger_can_watch()
        trouble = unwatchable or self._why_trigger_needs_help(error, reported)
        rejected = self._answer.fingerprint if self._answer else None

        interval = self._settings.recheck_interval or math.inf
        if trouble:
            interval = max(self._interval(), _pace.FALLBACK_INTERVAL)
            if trouble.kind != state.fallback:
                self.log.warning(
                    "%s, so a worker will poke every %g s. %s", trouble.cause, interval, trouble.cure
                )
        elif rejected:
            interval = min(interval, max(self._interval(), _pace.SAFETY_INTERVAL))
        state.fallback = trouble.kind if trouble else None

        held_until = self._held_until(error)
        recheck_at = held_until if held_until and not self._polls else max(now + interval, held_until)
        recheck_at = min(recheck_at, state.deadline, self._execution_deadline)
        # What was rejected may change all the time, and each change costs a run on a worker.
        not_before = max(
            now + self._settings.min_deferral, min(now + self._interval(), recheck_at) if rejected else 0
        )
        recheck_at = max(recheck_at, not_before)

        if unwatchable:
            trigger = _compat.stock_timer(recheck_at)
        else:
            trigger = self._trigger(
                recheck_at=recheck_at, not_before=not_before, rejected=rejected, tolerate_faults=bool(trouble)
            )
        state.save(context)
        timeout = timedelta(seconds=recheck_at - now + _rechecks.GRACE)
        self.defer(trigger=trigger, method_name="execute_complete", timeout=timeout)

    def _why_no_trigger_can_watch(self) -> Trouble | None:
        if name := self._overrides("poke", *self._hook_attributes):
            return _rechecks.overridden(self, name)
        if self._condition is None:
            return _rechecks.SILENCED
        for name, value in self._condition.items():
            if not can_store(name, value):
                return _rechecks.unstorable(name)
        if time.time() < (self._state.crashed_at or 0) + _rechecks.CRASH_QUARANTINE:
            return _rechecks.CRASHED
        return None

    def _why_trigger_needs_help(self, error: Exception | None, reported: Trouble | None) -> Trouble | None:
        if error is None or reported is _rechecks.UNREPORTED:
            return reported
        if self.silent_fail:
            return _rechecks.SILENCED
        # An outage that the trigger met too is the trigger's to sit out, unless it was in trouble before.
        return reported if self._state.fallback else None

    def _trigger(self, **arguments: Any) -> BaseTrigger:
        from airflow_deferral_provider import triggers

        trigger_class = getattr(triggers, self._trigger_name)
        if getattr(trigger_class, "source", None) is not self.source:
            trigger_class = triggers.SourceTrigger
            arguments["source_path"] = f"{self.source.__module__}:{self.source.__qualname__}"
        trigger: BaseTrigger = trigger_class(
            condition=self._condition,
            poke_interval=self.poke_interval if self._polls else 0.0,
            backoff_since=self._state.started_at if self.exponential_backoff and self._polls else None,
            max_wait=self._max_wait,
            confirm=self._judges,
            outage_since=self._state.outage_since,
            max_outage=self._settings.max_outage,
            **arguments,
        )
        return trigger

    # Words for messages.

    def _awaited(self) -> str:
        try:
            return f"{masked(self.describe()):.500}"
        except Exception:  # a bad argument, which the poke reports
            return self.task_id

    def _waited(self) -> str:
        return f"{time.time() - self._state.started_at:.0f} s"
