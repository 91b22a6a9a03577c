"""One run of a sensor on a worker, from its start or resume until it ends, reschedules or defers."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Literal, NamedTuple

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._airflow.worker import first_poke_time
from airflow_deferral_provider._contract import deferral, events, plain, status, telling, troubles, worker
from airflow_deferral_provider._contract.records import (
    Defer,
    Fail,
    Notice,
    Poke,
    Reschedule,
    Rules,
    Skip,
    Sleep,
    Step,
    Succeed,
    TryState,
)
from airflow_deferral_provider._runtime import effects, lateness, memory, one_off, reports
from airflow_deferral_provider._runtime.helpers.order import for_a_helper
from airflow_deferral_provider._runtime.job_record import JobRecord
from airflow_deferral_provider._runtime.poke import (
    Look,
    Sensor,
    describe,
    explained,
    has_effect,
    look,
    with_error,
    with_result,
)
from airflow_deferral_provider._runtime.secrets import DIGEST_KEY, can_store, digest_of
from airflow_deferral_provider._runtime.surroundings import surroundings
from airflow_deferral_provider.sources import Answer, Condition, LastingFault, PassingFault

_ERRORS: dict[str, type[BaseException]] = {
    "timeout": sdk.AirflowSensorTimeout,
    "final": sdk.AirflowFailException,
    "outage": PassingFault,
    "execution_timeout": sdk.AirflowTaskTimeout,
    "error": LastingFault,
}


class Handover(NamedTuple):
    """The task is to defer."""

    #: The source and the arguments of its trigger. Without them, Airflow's own timer wakes the task.
    watch: dict[str, Any] | None
    recheck_at: float
    timeout: timedelta


class WorkerRun:
    def __init__(
        self,
        sensor: Sensor,
        read_rules: Callable[[], Rules],
        context: Any,
        *,
        starts_work: bool,
        own_poke: bool,
    ) -> None:
        self.sensor = sensor
        self._read_rules = read_rules
        self._rules = read_rules()
        self._context = context
        self._starts_work = starts_work
        self._own_poke = own_poke
        self._ti = (context or {}).get("ti")
        self._here = surroundings.get()
        self._clock = self._here.clock
        #: A user's test may call poke() without starting a try.
        self._state = TryState(self._clock.time(), deadline=math.inf)
        #: What is known of the sensor's job. While it is "starting", there is no id to cancel it by.
        self._work: Literal["none", "starting", "running"] = "none"
        self._record = JobRecord(context)
        #: A subclass's poke() returns only a truth value, so what it learnt from ours is kept here.
        self._inner_look = Look(Poke())
        self._published: status.Status | None = None
        self._published_at = 0.0

    def begin(self) -> Any:
        """Returns the task's result, or a ``Handover``."""
        return self._carry_out(self._begin)

    def resume(self, stored_event: Any) -> Any:
        return self._carry_out(lambda: self._resume(stored_event))

    def poke(self, context: Any) -> Any:
        """What ``poke()`` gives a subclass or a test that calls it."""
        self._inner_look = inner = self._ask(context)
        if inner.poke.answer:
            self._state = self._state._replace(seen=inner.poke.seen)
        if inner.poke.error:
            raise inner.poke.error
        return inner.result

    def hint(self, memo: dict[str, Any]) -> Answer:
        """In a helper process: whether a worker's poke would end the wait. It raises what the poke does."""
        read_rules = self._read_rules
        self._read_rules = lambda: read_rules()._replace(quiet_period=0)  # the trigger keeps that time
        self._adopt(TryState(**memo))
        poke = explained(self._look().poke)
        if poke.error:
            raise poke.error
        if not poke.done:
            note = poke.answer.note if poke.answer else ""
            return Answer.not_yet(note, until=poke.until if poke.holds_from is None else None)
        return Answer.found(fingerprint=(poke.answer and poke.answer.fingerprint) or "true")

    def kill(self) -> None:
        """Cancel the sensor's job, and keep Airflow from retrying if that fails."""
        # Once execution_timeout has passed, Airflow 2.11 calls this in place of a resume.
        if not self._state.started_work and (state := memory.load(self._ti)):
            self._adopt(state)
        if not self._cancel_work():
            self._raise(worker.give_up(self._rules, Fail("error", "The task was stopped"), True))

    def _begin(self) -> Step | Handover:
        rescheduled = self._rules.mode == "reschedule"
        self._start_try((first_poke_time(self._context) if rescheduled else None) or self._clock.time())
        self._log([telling.opening(self._rules, self._state)])
        return self._wait(None)

    def _resume(self, stored_event: Any) -> Step | Handover:
        if state := memory.load(self._ti):
            self._adopt(state)
        elif self._starts_work:
            return Fail("final", "This try's XComs were deleted, so its job is unknown and may be running.")
        else:
            started = getattr(self._ti, "start_date", None)
            self._start_try(started.timestamp() if isinstance(started, datetime) else self._clock.time())
        event = effects.unseal(stored_event, self._state.effect_key)
        self._state, step, notices = worker.after_event(self._rules, self._state, event, self._clock.time())
        self._log(notices)
        return step or self._wait(event)

    def _start_try(self, started_at: float) -> None:
        names = [*self.sensor.template_fields, *self.sensor.pinned_fields]
        rendered = {name: getattr(self.sensor, name) for name in names}
        self._adopt(TryState(started_at, started_at + self._rules.timeout, memory.pin(rendered)))

    def _adopt(self, state: TryState) -> None:
        """Go on from a state, with the sensor's attributes as it has them."""
        memory.restore(self.sensor, state.arguments)
        self._state = state
        if state.started_work:
            self._work = "running"
        with suppress(Exception):  # only for the description: a poke meets the error again
            self._read_context(self._context)
        self._refresh_rules()

    def _read_context(self, context: Any) -> None:
        self.sensor.read_context(context, datetime.fromtimestamp(self._state.started_at, UTC))

    def _refresh_rules(self) -> None:
        settings = self._here.load_settings()
        self._rules = self._rules_now()._replace(
            min_deferral=settings.min_deferral,
            max_outage=settings.max_outage,
            recheck_interval=settings.recheck_interval,
        )

    def _rules_now(self) -> Rules:
        # A team's connection may differ from the triggerer's in its secrets alone, which no digest covers.
        has_teams = sdk.conf.getboolean("core", "multi_team", fallback=False)
        return self._read_rules()._replace(
            judged=has_teams or self.sensor.answer_judge() is not None, awaited=describe(self.sensor)
        )

    def _wait(self, event: events.Event | None) -> Step | Handover:
        while not (too_late := worker.before_poke(self._rules, self._state, self._clock.time())):
            last = self._mind_effect(self._look())
            last = last._replace(poke=explained(last.poke))
            self._rules = self._rules._replace(hinted=last.runs_users_code)
            if last.poke.answer and last.poke.answer.state == "failed":
                self._end_work()
            now, before = self._clock.time(), self._state
            self._state, step, notices = worker.after_poke(self._rules, self._state, event, last.poke, now)
            self._log(notices, last.poke.error)
            if self._state.is_late and not before.is_late:
                lateness.announce(self.sensor, self._context, self._rules.awaited, _last_word(last.poke))
            if isinstance(step, Defer):
                return self._hand_over(event, last)
            if isinstance(step, Sleep | Reschedule):
                self._publish(last.poke)
            if not isinstance(step, Sleep):
                return step
            self._clock.sleep_until(step.until)
        return too_late

    def _mind_effect(self, last: Look) -> Look:
        """What a check with an effect has found cannot be read again, so nothing may be left to confirm."""
        rules = self._rules
        if rules.mode != "deferred" or last.poke.done or not self._has_effect():
            return last
        if last.runs_users_code or rules.judged or rules.quiet_period:
            return last._replace(obstacle=troubles.UNREPEATABLE, runs_users_code=False)
        self._state = self._state._replace(effect_key=self._state.effect_key or effects.new_key())
        return last

    def _has_effect(self) -> bool:
        return has_effect(self.sensor)

    def _look(self) -> Look:
        if not self._own_poke:
            return self._ask(self._context)
        self._inner_look = Look(Poke())
        try:
            result = self.sensor.poke(self._context)
            poke = with_result(self._inner_look.poke, result)
        except Exception as error:
            poke = with_error(self._inner_look.poke, error)
        self._refresh_rules()  # it may have changed its poke_interval
        if self._starts_work and not self._state.started_work:
            return Look(poke)  # only a worker may start the job
        return Look(poke, obstacle=None, runs_users_code=True)

    def _ask(self, context: Any) -> Look:
        try:
            self._read_context(context)
        except Exception as error:
            return Look(with_error(Poke(), error))
        if obstacle := self._start_work():
            return obstacle
        self._refresh_rules()
        return look(self.sensor, self._rules, self._state, context)

    def _start_work(self) -> Look | None:
        """Returns what kept the sensor's job from starting, if anything did."""
        if not self._starts_work or self._state.started_work:
            return None
        try:
            if (kept := self._record.left_running()) is None:
                kept = self._submit()
            else:
                self.sensor.log.info("An earlier try has left its job running, so this one takes that up.")
        except Exception as error:
            return Look(with_error(Poke(), error))
        self._work = "running"
        memory.restore(self.sensor, kept)
        self._state = self._state._replace(arguments={**self._state.arguments, **kept}, started_work=True)
        memory.save(self._ti, self._state)
        self.sensor.announce_job(self._context)
        return None

    def _submit(self) -> dict[str, Any]:
        self._record.keep(None)
        self._work = "starting"  # and it stays so if execution_timeout or a signal cuts this short
        try:
            kept: dict[str, Any] = plain.encode(self.sensor.before_waiting(self._context) or {})
        except Exception:
            self._end_work()
            raise
        with suppress(Exception):  # without it, a retry refuses to submit
            self._record.keep(kept)
        return kept

    def _end_work(self) -> None:
        if self._work != "none":
            self._work = "none"
            self._record.forget()

    def _cancel_work(self) -> bool:
        """Ask the sensor's job to stop, if it has one. False if it may still be running after that."""
        if self._work == "none":
            return True
        log, job = self.sensor.log, describe(self.sensor)
        try:
            if self._work == "starting":
                raise LastingFault("the task was stopped while submitting it")
            if (request := self.sensor.cancel_request()) is None:
                raise LastingFault("the task has no way to cancel it")
            if (answer := self.sensor.send_once(request)).state != "found":
                raise LastingFault(answer.note)
        except Exception as error:
            log.warning("Could not cancel %s, which may still be running: %s", job, error)
            return False
        self._end_work()
        log.info("Cancelled %s.", job)
        return True

    def _hand_over(self, event: events.Event | None, last: Look) -> Handover:
        watch, alive = last.obstacle or self._what_to_watch(last), self._here.triggerer_may_be_alive()
        obstacle = watch if isinstance(watch, troubles.Trouble) else None
        plan_at = partial(deferral.plan, self._rules, self._state, event, last.poke, obstacle, alive)
        self._state, planned, notices = plan_at(self._clock.time())
        self._log(notices)
        memory.save(self._ti, self._state)
        told = reports.told_by_worker(self._publish(last.poke, planned.trouble), self._state.answer)
        # Saving can be slow, and min_deferral must count from the end of this run.
        _, (plan, recheck_at, timeout, _), _ = plan_at(self._clock.time())
        if plan is None or isinstance(watch, troubles.Trouble):
            return Handover(None, recheck_at, timedelta(seconds=timeout))
        if plan.effect_key:  # the trigger lets a check that is in flight end
            timeout += self._here.settings(self._rules.request_timeout).request_timeout
        watch["source"] = one_off.find_source(watch["source"])
        watch["condition"] = {**watch["condition"], reports.TOLD_KEY: told}
        return Handover(watch | plan._asdict(), recheck_at, timedelta(seconds=timeout))

    def _publish(
        self, poke: Poke, trouble: troubles.Trouble | None = None, ended_at: float | None = None
    ) -> float:
        """Bring the list of waits up to date, unless this run has told it the same. Returns when it did."""
        rules, state = self._rules, self._state
        known = status.Status(
            try_number=getattr(self._ti, "try_number", None),
            awaited=rules.awaited,
            mode=rules.mode,
            started_at=state.started_at,
            deadline=min(state.deadline, worker.execution_deadline(rules, state)),
            late_at=rules.late_after and state.started_at + rules.late_after,
            ended_at=ended_at,
            answer=state.answer,
            answered_at=state.answered_at,
            outage_since=state.outage_since,
            cause=trouble.cause if trouble else None,
            cure=trouble.cure if trouble else None,
        )
        if known != self._published:
            # To the millisecond, since a trigger's record must name this very number.
            self._published, self._published_at = known, round(self._clock.time(), 3)
            known = known._replace(written_at=self._published_at, error=poke.fault and poke.fault.message)
            if self._ti:
                (self._here.record or reports.record)(self._ti, status.STATUS_KEY, known, self.sensor)
        return self._published_at

    def _what_to_watch(self, last: Look) -> dict[str, Any] | troubles.Trouble:
        watch: dict[str, Any] | troubles.Trouble
        if last.runs_users_code:
            timeout = self._here.settings(self._rules.request_timeout).request_timeout
            watch = (self._here.for_a_helper or for_a_helper)(self._context, self._memo(), timeout)
        else:
            source, timeouts = self.sensor.source_class, {"request_timeout": self._rules.request_timeout}
            watch = {"source": source, "condition": last.condition, **timeouts}
        if self._work != "running" or isinstance(watch, troubles.Trouble):
            return watch
        job_source = one_off.find_source(self.sensor.source_class)
        return {**watch, "cancel": self._storable_cancel_request(), "job_source": job_source}

    def _memo(self) -> dict[str, Any]:
        """What ``hint`` gets."""
        kept = ("started_at", "deadline", "arguments", "started_work")
        return {name: getattr(self._state, name) for name in kept}

    def _storable_cancel_request(self) -> Condition:
        """Empty if there is none. A bad one is reported when a worker needs it."""
        with suppress(LastingFault, PassingFault):
            request = self.sensor.cancel_request()
            if request and all(can_store(name, value) for name, value in request.items()):
                return {**request, DIGEST_KEY: digest_of(one_off.look_up(request.get("conn_id")))}
        return {}

    def _carry_out(self, run: Callable[[], Step | Handover]) -> Any:
        try:
            step = run()
        except sdk.AirflowRescheduleException:  # from a subclass's poke()
            raise
        except (Exception, sdk.AirflowTaskTimeout) as error:
            step = _as_step(error)
        if isinstance(step, Skip | Fail):
            self._raise(worker.give_up(self._rules, step, work_may_be_running=not self._cancel_work()))
        if isinstance(step, Reschedule):
            raise sdk.AirflowRescheduleException(datetime.fromtimestamp(step.until, UTC))
        if isinstance(step, Succeed):
            self._end_work()
            if self._published or self._state.deferred_at:
                self._publish(Poke(), ended_at=self._clock.time())
            return step.value
        return step

    def _raise(self, step: Skip | Fail) -> None:
        kind = sdk.AirflowSkipException if isinstance(step, Skip) else _ERRORS[step.kind]
        if step.error and (isinstance(step.error, kind) or kind is LastingFault):
            raise step.error
        raise kind(step.message) from step.error

    def _log(self, notices: list[Notice], error: BaseException | None = None) -> None:
        for level, text in notices:
            details = {"exc_info": error} if error and level == "error" else {}
            getattr(self.sensor.log, level)("%s", text, **details)


def _last_word(poke: Poke) -> str:
    if poke.fault:
        return f"no answer: {poke.fault.message}"
    return (poke.answer and poke.answer.note) or "not yet"


def _as_step(error: BaseException) -> Skip | Fail:
    if isinstance(error, sdk.AirflowSkipException):
        return Skip(str(error), error)
    if isinstance(error, sdk.AirflowSensorTimeout):
        return Fail("timeout", str(error), error)
    return Fail("final" if isinstance(error, sdk.AirflowFailException) else "error", str(error), error)
