"""One run of a sensor on a worker, from its start or resume until it ends, reschedules or defers."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any, NoReturn

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._airflow.worker import first_poke_time
from airflow_deferral_provider._checks import sealing
from airflow_deferral_provider._contract import pause, reporting, worker
from airflow_deferral_provider._contract.events import ByHand, Event, Release
from airflow_deferral_provider._contract.records import (
    Continue,
    Defer,
    Ending,
    Fail,
    Notice,
    Reschedule,
    Skip,
    Sleep,
    Stay,
    Succeed,
    Trouble,
)
from airflow_deferral_provider._contract.states import Situation
from airflow_deferral_provider._worker import by_hand, handover, helpers_poke, lateness, memory, stand_in
from airflow_deferral_provider._worker.check import Result, Try
from airflow_deferral_provider._worker.deployment import deployment
from airflow_deferral_provider._worker.handover import Handover
from airflow_deferral_provider._worker.own_code import OwnCode
from airflow_deferral_provider._worker.status import StatusWriter
from airflow_deferral_provider.sources import LastingFault, PassingFault

_NEVER_LATE = Notice(
    "warning", "on_late_callback will not be called, since there is no late_after or late_at."
)
_ERRORS: dict[str, type[BaseException]] = {
    "timeout": sdk.AirflowSensorTimeout,
    "final": sdk.AirflowFailException,
    "outage": PassingFault,
    "execution_timeout": sdk.AirflowTaskTimeout,
    "error": LastingFault,
}


class WorkerRun:
    """``begin`` and ``resume`` return the task's result, or raise to tell Airflow how the run ends."""

    def __init__(self, current: Try, own_code: OwnCode) -> None:
        self._try = current
        self._own_code = own_code
        #: Whether a release by hand has ended the wait.
        self.is_released = False
        #: The last reason for not deferring that has been logged.
        self._told: Stay | None = None
        self._job = current.check.job
        self._status = StatusWriter(current)

    def begin(self) -> Any:
        return self._end(self._begin)

    def resume(self, stored_event: Any) -> Any:
        return self._end(lambda: self._resume(stored_event))

    def kill(self) -> None:
        """Cancel the sensor's job, and keep Airflow from retrying if that fails."""
        current = self._try
        # Once execution_timeout has passed, Airflow 2.11 calls this in place of a resume.
        if not current.state.started_work and (state := memory.load(current.ti)):
            current.go_on_from(state)
        if not self._cancel_job():
            _raise(
                worker.give_up(current.rules, Fail("error", "The task was stopped"), work_may_be_running=True)
            )

    def _begin(self) -> Ending | Handover:
        current = self._try
        # It may have been rescheduled until deferring was turned on.
        may_have_begun = current.check.task.reschedule and current.rules.mode != "poke"
        current.start((first_poke_time(current.context) if may_have_begun else None) or current.now())
        late_at = worker.late_at(current.rules, current.state)
        self._log(reporting.opening(current.rules, current.state, late_at))
        if current.check.on_late and late_at is None:
            self._log([_NEVER_LATE])
        return self._wait(None)

    def _resume(self, stored_event: Any) -> Ending | Handover:
        current = self._try
        if state := memory.load(current.ti):
            current.go_on_from(state)
            self._own_code.restore_changes(state)
        elif self._job:
            return Fail("final", "This try's XComs were deleted, so its job is unknown and may be running.")
        else:
            started = getattr(current.ti, "start_date", None)
            current.start(started.timestamp() if isinstance(started, datetime) else current.now())
        event = stand_in.after_event(sealing.unseal(stored_event, current.state.effect_key), current)
        if isinstance(event, ByHand):
            self._log([reporting.asked_by_hand(event)])
            found = by_hand.what_the_trigger_found(event, current)
            if isinstance(event, Release):
                return self._release(event, found)
            event = found or event
        current.state, ending, notices = worker.after_event(
            current.rules, current.state, event, current.now()
        )
        self._log(notices)
        return ending or self._wait(event)

    def _release(self, release: Release, found: Event | None) -> Ending:
        current = self._try
        poke = by_hand.last_poke(release, found, current, self._own_code)
        ending, notices = worker.on_release(current.rules, current.state, release, poke, current.now())
        self._log(notices)
        self.is_released = not poke.done
        if current.ti and self.is_released:
            current.ti.xcom_push(key="released", value={"user": release.user, "reason": release.reason})
        return ending

    def _wait(self, event: Event | None) -> Ending | Handover:
        current, news, disputed = self._try, event, None
        while not (ending := worker.before_poke(current.rules, current.state, current.now())):
            result, news = self._poke(news), None
            disputed = disputed or result.poke.disputed  # it stands until the task defers
            result = result._replace(poke=result.poke._replace(disputed=disputed))
            current.refresh_rules()  # the poke may have changed its poke_interval
            if step := self._take_in(event, result) or self._pause(event, result):
                return step
        return ending

    def _poke(self, news: Event | None) -> Result:
        poke = partial(helpers_poke.poke_after, news, self._try, self._own_code)
        may_defer = self._try.rules.mode == "deferred" and not self._own_code.stay
        return stand_in.around(poke, self._try, self._own_code) if may_defer else poke()

    def _take_in(self, event: Event | None, result: Result) -> Ending | None:
        current, poke, was_late = self._try, result.poke, self._try.state.is_late
        if self._job and poke.answer and poke.answer.state == "failed":
            self._job.forget()
        current.state, ending, notices = worker.after_poke(
            current.rules, current.state, event, poke, current.now()
        )
        self._log(notices, poke.error)
        if current.state.is_late and not was_late:
            lateness.announce(current, poke)
        return ending

    def _pause(self, event: Event | None, result: Result) -> Handover | None:
        """Returns None once it has slept."""
        current, poke, watch, triggerer_alive = self._try, result.poke, None, True
        if current.rules.mode == "deferred" and not poke.stay:  # each of these costs a request
            poke, watch = handover.arrange_watch(current, result)
            triggerer_alive = deployment.get().triggerer_may_be_alive()
        obstacle = watch if isinstance(watch, Trouble) else None
        situation = Situation(
            current.rules, current.state, event, poke, current.now(), obstacle, triggerer_alive
        )
        current.state, step, notices = pause.choose(situation)
        self._log(notices)
        if (stay := poke.stay or current.rules.stay) and stay != self._told:
            self._told, mode = stay, "poke" if poke.stay else current.rules.mode
            self._log([Notice("info", stay.in_words(mode))])
        self._status.waiting(poke.fault, step.trouble if isinstance(step, Defer) else None, poke.stay)
        match step:
            case Sleep(until):
                current.environment.clock.sleep_until(until)
            case Reschedule(until):
                raise sdk.AirflowRescheduleException(datetime.fromtimestamp(until, UTC))
            case Defer():
                memory.save(current.ti, current.state)
                return handover.build(current, step, watch, self._status.id)
        return None

    def _end(self, wait: Callable[[], Ending | Handover]) -> Any:
        try:
            ending = self._with_its_result(wait())
        except sdk.AirflowRescheduleException:
            raise
        except (Exception, sdk.AirflowTaskTimeout) as error:
            ending = _ending_of(error)
        if isinstance(ending, Handover):
            check = self._try.check
            return check.task.defer(
                trigger=ending.trigger, method_name=check.resume_at, timeout=ending.timeout
            )
        self._status.ended()  # a subclass may catch a failure, and go on to defer by itself
        if not isinstance(ending, Succeed):
            _raise(worker.give_up(self._try.rules, ending, work_may_be_running=not self._cancel_job()))
        if self._job:
            self._job.forget()
        return ending.value

    def _with_its_result(self, ending: Ending | Handover) -> Succeed | Skip | Fail | Handover:
        current, has_timed_out = self._try, isinstance(ending, Continue)
        if isinstance(ending, Continue):
            self._log([Notice("warning", f"{ending.message}. Going on with what has come.")])
            ending = Succeed(self._result_so_far(ending))
        if isinstance(ending, Succeed) and current.rules.continue_on_timeout and current.ti:
            current.ti.xcom_push(key="timed_out", value=has_timed_out)
        return ending

    def _result_so_far(self, ending: Continue) -> Any:
        try:
            return self._try.check.result_so_far(ending.poke)
        except Exception as error:
            if not self.is_released:
                raise
            self._log([Notice("error", "What has come cannot be told, so this task returns nothing.")], error)
            return None

    def _cancel_job(self) -> bool:
        return self._job is None or self._job.cancel(self._try.check.describe())

    def _log(self, notices: list[Notice], error: BaseException | None = None) -> None:
        for level, text in notices:
            details = {"exc_info": error} if error and level == "error" else {}
            getattr(self._try.check.task.log, level)("%s", text, **details)


def _ending_of(error: BaseException) -> Skip | Fail:
    if isinstance(error, sdk.AirflowSkipException):
        return Skip(str(error), error)
    if isinstance(error, sdk.AirflowSensorTimeout):
        return Fail("timeout", str(error), error)
    return Fail("final" if isinstance(error, sdk.AirflowFailException) else "error", str(error), error)


def _raise(ending: Skip | Fail) -> NoReturn:
    kind = sdk.AirflowSkipException if isinstance(ending, Skip) else _ERRORS[ending.kind]
    if ending.error and (isinstance(ending.error, kind) or kind is LastingFault):
        raise ending.error
    raise kind(ending.message) from ending.error
