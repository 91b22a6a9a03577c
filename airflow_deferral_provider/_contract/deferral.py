"""What a trigger is told when a task defers, and above all when a worker looks again."""

from __future__ import annotations

import math
import random
from typing import NamedTuple

from airflow_deferral_provider._contract import pace, troubles, worker
from airflow_deferral_provider._contract.events import Crashed, Event, Recheck, TimedOut
from airflow_deferral_provider._contract.records import Notice, Plan, Poke, Rules, TryState
from airflow_deferral_provider._contract.troubles import Trouble

#: Airflow's own timeout comes this long after the trigger's, and stands in when no trigger runs.
GRACE = 10.0
#: After a crash, Airflow's own timer paces the rechecks for this long: a trigger that cannot be loaded
#: fails at once, and would wake the task without end.
CRASH_QUARANTINE = 600.0


class Deferral(NamedTuple):
    #: None where no trigger of ours can watch. Airflow's own timer then wakes the task.
    plan: Plan | None
    recheck_at: float
    #: Seconds after which Airflow wakes the task if nothing else has.
    timeout: float
    #: Why workers are poking, if they are.
    trouble: Trouble | None = None


def plan(
    rules: Rules,
    state: TryState,
    woken_by: Event | None,
    poke: Poke,
    obstacle: Trouble | None,
    triggerer_alive: bool,
    now: float,
) -> tuple[TryState, Deferral, list[Notice]]:
    """``obstacle`` is why this sensor cannot be given to a trigger, if it cannot."""
    if isinstance(woken_by, Crashed):
        state = state._replace(crashed_at=now)
    if state.crashed_at is not None and now < state.crashed_at + CRASH_QUARANTINE:
        obstacle = obstacle or troubles.CRASHED
    if rules.hinted and (state.distrusts_helper or _hint_was_wrong(rules, woken_by, poke, now)):
        state, obstacle = state._replace(distrusts_helper=True), troubles.WRONG_HINT
    trouble = obstacle or _why_workers_must_poke(rules, state, woken_by, poke, triggerer_alive)
    rejected = None if rules.hinted else _rejected(woken_by, poke)  # a helper runs the judge too

    # When a worker looks again, even if the trigger has nothing to say.
    interval = worker.interval(rules, state, now)
    if poke.holds_from is not None and not rules.hinted:
        recheck_at = poke.holds_from
    elif trouble:
        recheck_at = now + max(interval, pace.FALLBACK_INTERVAL)
    else:
        safety = max(interval, _safety_interval(rules, state, rejected, now))
        recheck_at = now + min(safety, rules.recheck_interval or math.inf)
    if obstacle and (quiet_at := pace.quiet_at(state.seen, rules.quiet_period)) > now:
        recheck_at = min(recheck_at, quiet_at)
    until = poke.until if poke.holds_from is None else 0.0
    limits = state.deadline, worker.execution_deadline(rules, state), worker.turns_late_at(rules, state)
    recheck_at = min(max(recheck_at, until), *limits)

    # How soon a worker may look. Each event costs a run, so one that may be in vain is held back.
    if trouble in (troubles.DISAGREEMENT, troubles.UNREAD):
        not_before = recheck_at
    elif rejected or _woke_in_vain(woken_by, poke):
        not_before = min(worker.next_poke_at(rules, state, poke, now), recheck_at)
    else:
        not_before = now
    not_before = max(not_before, now + rules.min_deferral)
    recheck_at = max(recheck_at, not_before)

    watch = Plan(
        poke_interval=rules.poke_interval,
        recheck_at=recheck_at,
        not_before=not_before,
        backoff_since=state.started_at if rules.exponential_backoff else None,
        max_wait=rules.max_wait,
        confirm=rules.judged or rules.hinted,
        rejected=rejected,
        outage_since=state.outage_since,
        max_outage=rules.max_outage,
        tolerate_faults=trouble is not None,
        # Sleeping until a time of day is left to the watcher, which follows a clock that is set.
        # The result of a check that has an effect must not lie in the triggerer, where a restart loses it.
        check_after=max(until, not_before) if state.effect_key else until,
        effect_key=state.effect_key,
        quiet_period=rules.quiet_period,
        seen=state.seen,
    )
    doubt = troubles.doubt_in(woken_by)
    state, notices = _warn_once(state, trouble, doubt, interval)
    deferral = Deferral(None if obstacle else watch, recheck_at, recheck_at - now + GRACE, trouble or doubt)
    return state._replace(deferred_at=now, faults=0), deferral, notices


def _safety_interval(rules: Rules, state: TryState, rejected: str | None, now: float) -> float:
    """How long to rely on a trigger that may be missing something."""
    if rules.hinted:
        return pace.interval(pace.SAFETY_INTERVAL, state.started_at, pace.MAX_SAFETY_INTERVAL, now)
    if rejected or rules.condition_may_change:
        return pace.SAFETY_INTERVAL
    if rules.recheck_interval:
        return rules.recheck_interval
    # Each wait has a pace of its own, so that those which began together do not wake together.
    spread = random.Random(f"{state.started_at} {rules.awaited}").uniform(0.8, 1.2)
    return pace.interval(spread * pace.FIRST_RECHECK, state.started_at, None, now)


def _hint_was_wrong(rules: Rules, woken_by: Event | None, poke: Poke, now: float) -> bool:
    is_settling = now < pace.quiet_at(poke.seen, rules.quiet_period)
    return isinstance(woken_by, Recheck) and woken_by.saw is not None and not poke.fault and not is_settling


def _rejected(woken_by: Event | None, poke: Poke) -> str | None:
    """The fingerprint that must not wake the task again."""
    if poke.answer and poke.answer.state != "not_yet":
        return poke.answer.fingerprint  # this worker has turned it down
    if isinstance(woken_by, Recheck) and woken_by.doubt:
        return woken_by.saw  # only the triggerer can see it
    return None


def _woke_in_vain(woken_by: Event | None, poke: Poke) -> bool:
    trigger_saw_something = isinstance(woken_by, Recheck) and woken_by.saw is not None
    return trigger_saw_something or (woken_by is not None and poke.fault is not None)


def _why_workers_must_poke(
    rules: Rules, state: TryState, woken_by: Event | None, poke: Poke, triggerer_alive: bool
) -> Trouble | None:
    """A trigger can watch, but is not to be relied on."""
    reported = troubles.reported_by(woken_by)
    if not triggerer_alive:
        return troubles.NO_TRIGGERER
    if isinstance(woken_by, TimedOut):
        return reported
    if poke.fault is None:
        return troubles.DISAGREEMENT if _disagree(woken_by, poke) else reported
    if state.found_in_part is not None:
        return troubles.UNREAD  # if it has gone meanwhile, a trigger would wait for it to come again
    if rules.silent_fail:
        return troubles.SILENCED
    if state.fallback:
        # The trigger has tolerated its faults, and so has not said whether they pass. Unless they are why
        # workers poke, it gets the chance to.
        return reported if reported and reported.kind == state.fallback else None
    # An outage that both meet is the trigger's to sit out. Any other fault would wake the task again at once.
    shared_outage = isinstance(woken_by, Recheck) and woken_by.outage_since is not None
    return None if shared_outage else reported


def _disagree(woken_by: Event | None, poke: Poke) -> bool:
    """The trigger saw something, and had no doubts, where the worker sees nothing at all."""
    trigger_saw = isinstance(woken_by, Recheck) and woken_by.saw is not None and woken_by.doubt is None
    return trigger_saw and poke.answer is not None and poke.answer.state == "not_yet" and poke.seen is None


def _warn_once(
    state: TryState, trouble: Trouble | None, doubt: Trouble | None, interval: float
) -> tuple[TryState, list[Notice]]:
    new = []
    if doubt and not state.warned_of_doubt:
        new.append((doubt, max(interval, pace.SAFETY_INTERVAL)))
        state = state._replace(warned_of_doubt=True)
    if trouble and trouble.kind != state.fallback:
        new.append((trouble, max(interval, pace.FALLBACK_INTERVAL)))
    texts = [f"{why.cause}, so a worker will poke every {seconds:g} s. {why.cure}" for why, seconds in new]
    state = state._replace(fallback=trouble.kind if trouble else None)
    return state, [Notice("warning", text) for text in texts]
