"""
What a worker does next. Only a worker ends a wait, and it does so by the same rules in every mode.

A run goes: ``start``, or ``after_event`` if it is a resume; then ``before_poke``, a poke (``settle`` is part
of it) and ``after_poke``, until one of them ends the wait or ``pause.choose`` has it leave the worker.
``give_up`` has the last word on a wait that has not succeeded. A release goes straight to ``on_release``.
"""

from __future__ import annotations

import json
import math

from airflow_deferral_provider._contract import pace, reporting, troubles
from airflow_deferral_provider._contract.answer import Answer
from airflow_deferral_provider._contract.events import (
    CheckNow,
    Crashed,
    Event,
    Failed,
    Found,
    Recheck,
    Release,
)
from airflow_deferral_provider._contract.records import (
    Continue,
    Ending,
    Fail,
    Notice,
    Poke,
    Rules,
    Seen,
    Skip,
    Succeed,
    TryState,
)
from airflow_deferral_provider._contract.spelling import spell_time

_GONE = Notice(
    "warning",
    "What the trigger found was too large or too secret for its event, and is gone now. "
    "The task returns only the part that the event held.",
)
_SILENCED = Notice("error", "The poke failed; carrying on because silent_fail is set.")
_FOUND_FIRST = Notice(
    "warning",
    "This worker's poke was true before that of the triggerer. If that happens often, "
    "check that the poke does not depend on the machine that it runs on.",
)


def start(
    rules: Rules, started_at: float, timeout_at: float = math.inf, late_at: float | None = None
) -> TryState:
    return TryState(started_at, min(started_at + rules.timeout, timeout_at), late_at=late_at)


def after_event(
    rules: Rules, state: TryState, event: Event | None, now: float
) -> tuple[TryState, Succeed | Fail | None, list[Notice]]:
    """Take in what woke the task. Without an ending, the worker pokes."""
    notices = []
    if isinstance(event, Found):
        if event.complete:
            return state, Succeed(event.value), [_done(rules, state, now)]
        if state.found_in_part is None:  # from here on, max_outage limits the attempts to read the rest
            state = state._replace(found_in_part=json.dumps(event.value), outage_since=None)
    if isinstance(event, Failed):
        if not rules.silent_fail:
            return state, Fail("error", f"While waiting for {rules.awaited}: {event.note}"), []
        notices.append(Notice("error", f"Carrying on because silent_fail is set: {event.note}"))
    if isinstance(event, Recheck):
        outage_since = _outage_after(rules, state, event, now)
        state = state._replace(seen=event.seen or state.seen, outage_since=outage_since)
    if isinstance(event, CheckNow):  # what its trigger knew of an outage is lost
        state = state._replace(outage_since=_outage_after(rules, state, Recheck(), now))
    if isinstance(event, Crashed):
        state = state._replace(crashed_at=now)
    if isinstance(event, Recheck | Crashed) and event.traceback:
        notices.append(Notice("error", f"The trigger crashed:\n{event.traceback}"))
    return state, None, notices


def _outage_after(rules: Rules, state: TryState, event: Recheck, now: float) -> float | None:
    if state.fallback:
        return state.outage_since  # workers are poking, and know better than the trigger
    if event.outage_since is not None:
        return event.outage_since
    # A trigger that had answers ends the outage. But if it woke the task straight back, it may be that
    # only workers have the outage, and then max_outage must keep counting.
    watched_for_long = now - state.deferred_at > 2 * max(interval(rules, state, now), pace.FALLBACK_INTERVAL)
    return None if watched_for_long else state.outage_since


def on_release(
    rules: Rules, state: TryState, release: Release, poke: Poke, now: float
) -> tuple[Succeed | Continue, list[Notice]]:
    """``poke`` is a last one, to learn what has come."""
    if poke.done:
        return Succeed(poke.value), [_done(rules, state, now)]
    message = f"Released {_after(rules, state, now)}"
    if (value := release.value or state.found_in_part) is not None:
        return Succeed(json.loads(value)), [Notice("warning", f"{message}.")]
    why = f"the last poke failed: {poke.fault.message}" if poke.fault else poke.why_not_yet
    return Continue(f"{message} ({why})" if why else message, poke), []


def before_poke(rules: Rules, state: TryState, now: float) -> Fail | None:
    if now >= execution_deadline(rules, state):
        return Fail("execution_timeout", f"execution_timeout passed {_after(rules, state, now)}")
    return None


def settle(rules: Rules, state: TryState, answer: Answer, now: float) -> tuple[Answer, Seen | None]:
    """Take what was found for "not yet" if it came too late, or has not been quiet for long enough."""
    seen = pace.track_quiet(state.seen, answer, rules.quiet_period, now)
    if answer.state != "found" or state.found_in_part is not None:
        return answer, seen
    # The last poke can run well after the deadline. That must not turn a timeout into a success.
    if answer.holds_from is not None and answer.holds_from > state.deadline:
        return Answer.not_yet(holds_from=answer.holds_from), seen
    had_no_time_to_watch = state.deadline <= state.started_at  # as in a backfill
    if now < pace.quiet_at(seen, rules.quiet_period) and not (had_no_time_to_watch and answer.is_at_rest):
        answer = answer._replace(state="not_yet", note=reporting.not_quiet(rules.quiet_period), shown=None)
    return answer, seen


def after_poke(
    rules: Rules, state: TryState, woken_by: Event | None, poke: Poke, now: float
) -> tuple[TryState, Ending | None, list[Notice]]:
    """Without an ending, the wait goes on."""
    if state.found_in_part is not None and not _can_still_be_read(rules, state, poke, now):
        return state, Succeed(json.loads(state.found_in_part)), [_GONE, _done(rules, state, now)]
    state, notices = _note(rules, state, poke, now)
    if poke.done:
        notices += _why_no_trigger_found_it(state, woken_by, poke)
        return state, Succeed(poke.value), [*notices, _done(rules, state, now)]
    state, changes = reporting.after_poke(state, poke, now)
    notices += changes
    if ending := _ending(rules, state, woken_by, poke, now):
        return state, ending, notices
    if now >= turns_late_at(rules, state):
        state = state._replace(is_late=True)
        notices.append(Notice("warning", f"Late {_after(rules, state, now)}. The wait goes on."))
    return state, None, notices


def _can_still_be_read(rules: Rules, state: TryState, poke: Poke, now: float) -> bool:
    """What a trigger saw counts. Reading the rest of it is worth sitting out an outage, and no more."""
    if poke.fault and poke.fault.passing and not poke.fault.missing:
        return now < min(state.deadline, outage_limit(rules, state))
    return poke.done


def _note(rules: Rules, state: TryState, poke: Poke, now: float) -> tuple[TryState, list[Notice]]:
    if poke.answer:
        state = state._replace(seen=poke.seen)
    if poke.fault and not poke.fault.passing:
        return state._replace(faults=0), [_SILENCED] if rules.silent_fail else []
    if poke.silenced:
        return state, [_SILENCED]
    outage_since, notices = pace.track_outage(state.outage_since, poke.fault, now)
    if poke.holds_from and now < state.deadline < poke.holds_from and not state.deferred_at:
        moment = spell_time(poke.holds_from)
        notices.append(Notice("warning", f"That will not be until {moment}, which is after the timeout."))
    return state._replace(outage_since=outage_since, faults=state.faults + 1 if poke.fault else 0), notices


def _why_no_trigger_found_it(state: TryState, woken_by: Event | None, poke: Poke) -> list[Notice]:
    if poke.trust == "earned" and not state.fallback and woken_by == Recheck():
        return [_FOUND_FIRST]
    doubt = None if state.warned_of_doubt else troubles.doubt_in(woken_by)
    trouble = doubt or troubles.reported_by(woken_by)
    if trouble is None or trouble.kind == state.fallback:
        return []
    return [Notice("warning", f"{trouble.cause}, so a worker poked. {trouble.cure}")]


def _ending(
    rules: Rules, state: TryState, woken_by: Event | None, poke: Poke, now: float
) -> Continue | Skip | Fail | None:
    fault = poke.fault
    if fault and not rules.silent_fail:
        if not fault.passing:
            return Fail("error", fault.message, poke.error)
        # In poke mode no worker would have asked the source yet, so none would have given up.
        left_alone_until = (woken_by.until if isinstance(woken_by, Recheck) else None) or 0.0
        if now >= min(state.deadline, max(outage_limit(rules, state), left_alone_until)):
            gave_up = f"Gave up {_after(rules, state, now)}: the source gives no answer."
            return Fail("outage", f"{gave_up} Last error: {fault.message}")
    if now < state.deadline:
        return None
    message = f"Timed out {_after(rules, state, now)}"
    if fault:
        message += f" (the last poke failed: {fault.message})"
    elif poke.why_not_yet:
        message += f" ({poke.why_not_yet})"
    if trouble := troubles.reported_by(woken_by):
        message += f". {trouble.cause}"
    # Neither of these hides an error, because both leave the run green.
    if rules.continue_on_timeout and not (fault or poke.error):
        return Continue(message, poke)
    return Skip(message) if rules.soft_fail and not fault else Fail("timeout", message)


def give_up(rules: Rules, ending: Skip | Fail, work_may_be_running: bool) -> Skip | Fail:
    """The last word on a wait that has not succeeded, once its job, if any, has been asked to stop."""
    if isinstance(ending, Skip) or ending.kind == "timeout":
        return ending
    if rules.never_fail:
        return Skip(f"Skipping because never_fail is set: {ending.message}", ending.error)
    if work_may_be_running and ending.kind != "final":
        reason = (
            "The task is not retried, since that would start a second job beside one that may be running."
        )
        return Fail("final", f"{ending.message.rstrip('.')}. {reason}", ending.error)
    return ending


def interval(rules: Rules, state: TryState, now: float) -> float:
    backoff_since = state.started_at if rules.exponential_backoff else None
    return pace.interval(rules.poke_interval, backoff_since, rules.max_wait, now)


def execution_deadline(rules: Rules, state: TryState) -> float:
    # Airflow 3 does not enforce it while a task is deferred. In the other modes it limits one run.
    if rules.mode == "deferred" and rules.execution_timeout is not None:
        return state.started_at + rules.execution_timeout
    return math.inf


def late_at(rules: Rules, state: TryState) -> float | None:
    by_duration = None if rules.late_after is None else state.started_at + rules.late_after
    return min((each for each in (by_duration, state.late_at) if each is not None), default=None)


def turns_late_at(rules: Rules, state: TryState) -> float:
    """When a worker has to say that the wait is late."""
    moment = late_at(rules, state)
    return moment if moment is not None and rules.announces_lateness and not state.is_late else math.inf


def outage_limit(rules: Rules, state: TryState) -> float:
    return math.inf if state.outage_since is None else state.outage_since + rules.max_outage


def _done(rules: Rules, state: TryState, now: float) -> Notice:
    return Notice("info", f"Done {_after(rules, state, now)}.")


def _after(rules: Rules, state: TryState, now: float) -> str:
    return f"after {now - state.started_at:.0f} s of waiting for {rules.awaited}"
