"""How a wait goes on after a poke: what its trigger is told, and above all when a worker pokes again."""

from __future__ import annotations

import math
import random

from airflow_deferral_provider._contract import pace, troubles, worker
from airflow_deferral_provider._contract.events import Recheck
from airflow_deferral_provider._contract.records import (
    Defer,
    Notice,
    Pause,
    Plan,
    Reschedule,
    Rules,
    Sleep,
    State,
    Trouble,
    TryState,
)
from airflow_deferral_provider._contract.states import Situation, next_state

#: Airflow's own timeout comes this long after the trigger's, and stands in when no trigger runs.
GRACE = 10.0


def choose(it: Situation) -> tuple[TryState, Pause, list[Notice]]:
    rules, state, poke = it.rules, it.state, it.poke
    following, trouble = next_state(it)
    if following is State.OWN_MODE:
        return state, _in_its_own_mode(it), []
    recheck_at = _recheck_at(it, following)
    plan = Plan(
        poke_interval=rules.poke_interval,
        recheck_at=recheck_at,
        not_before=min(_next_event_at(it, trouble), recheck_at),
        backoff_since=state.started_at if rules.exponential_backoff else None,
        max_wait=rules.max_wait,
        trust=poke.trust,
        rejected=_rejected(it),
        outage_since=state.outage_since,
        max_outage=rules.max_outage,
        tolerate_faults=following is not State.WATCHED,
        check_after=_check_after(it),
        quiet_period=rules.quiet_period,
        seen=state.seen,
        effect_key=state.effect_key,
        disputed=poke.disputed,
        known_answers=state.answer_digests,
    )
    if poke.trust == "earned":  # A helper keeps the quiet period itself, and pokes only when it may report.
        check_after = max(plan.check_after, plan.not_before)
        plan = plan._replace(check_after=check_after, quiet_period=0.0, seen=None, effect_key=None)
    doubt = troubles.doubt_in(it.woken_by)
    state, notices = _warn_once(it, trouble, doubt)
    return state._replace(deferred_at=it.now, faults=0), Defer(following, plan, trouble or doubt), notices


def on_leaving(rules: Rules, plan: Plan, now: float) -> tuple[Plan, float]:
    """
    The plan as it stands when the task leaves its worker, from which time ``min_deferral`` counts.

    With it come the seconds after which Airflow is to wake the task if nothing else has.
    """
    not_before = max(plan.not_before, now + rules.min_deferral)
    recheck_at = max(plan.recheck_at, not_before)
    # A final answer must not lie in the triggerer, where a restart would lose it.
    check_after = max(plan.check_after, not_before) if plan.trust == "final" else plan.check_after
    plan = plan._replace(not_before=not_before, recheck_at=recheck_at, check_after=check_after)
    return plan, recheck_at - now + GRACE


def _in_its_own_mode(it: Situation) -> Sleep | Reschedule:
    if it.rules.mode == "reschedule":
        # A task that runs again at once meets the same race in the scheduler as one that resumes at once.
        return Reschedule(max(_next_poke_at(it), it.now + it.rules.min_deferral))
    return Sleep(_next_poke_at(it))


def _next_poke_at(it: Situation) -> float:
    """When a worker pokes next, if it has no trigger to go by."""
    rules, state, poke, now = it.rules, it.state, it.poke, it.now
    latest = min(state.deadline, worker.turns_late_at(rules, state))
    if poke.holds_from is not None:
        return min(max(poke.holds_from, now + 0.1), latest)
    due = now + pace.after_faults(_interval(it), state.faults)
    reasons = [pace.quiet_at(state.seen, rules.quiet_period)]
    if rules.mode != "reschedule" and not rules.silent_fail:  # the others never give up on an outage early
        reasons.append(worker.outage_limit(rules, state))
    soonest = min([due, *(moment for moment in reasons if moment > now)])
    return min(max(soonest, poke.until), latest)


def _recheck_at(it: Situation, following: State) -> float:
    """When a worker pokes for a deferred task, even if the trigger has nothing to say."""
    rules, state = it.rules, it.state
    moments = [it.now + _recheck_interval(it, following)]
    if it.poke.holds_from is not None and it.poke.trust != "earned":
        moments = [it.poke.holds_from]
    trigger_keeps_quiet = following is not State.ON_A_TIMER and it.poke.trust != "earned"
    if not trigger_keeps_quiet and (quiet_at := pace.quiet_at(state.seen, rules.quiet_period)) > it.now:
        moments.append(quiet_at)
    limits = state.deadline, worker.execution_deadline(rules, state), worker.turns_late_at(rules, state)
    return min(max(min(moments), _check_after(it)), *limits)


def _recheck_interval(it: Situation, following: State) -> float:
    if following is not State.WATCHED:
        return max(_interval(it), pace.FALLBACK_INTERVAL)
    return min(max(_interval(it), _safety_interval(it)), it.rules.recheck_interval or math.inf)


def _safety_interval(it: Situation) -> float:
    """How long to rely on a trigger that may be missing something."""
    rules, started_at = it.rules, it.state.started_at
    if it.poke.trust == "earned":
        return pace.interval(pace.SAFETY_INTERVAL, started_at, pace.MAX_SAFETY_INTERVAL, it.now)
    is_settled = rules.judge_is_pure and not troubles.doubt_in(it.woken_by)
    if (_rejected(it) and not is_settled) or rules.condition_may_change:
        return pace.SAFETY_INTERVAL
    if rules.recheck_interval:
        return rules.recheck_interval
    # Each wait has a pace of its own, so that those which began together do not wake together.
    spread = random.Random(f"{started_at} {rules.awaited}").uniform(0.8, 1.2)
    return pace.interval(spread * pace.FIRST_RECHECK, started_at, None, it.now)


def _next_event_at(it: Situation, trouble: Trouble | None) -> float:
    """Each event costs a run on a worker, so one that may be in vain is held back."""
    if trouble in (troubles.DISAGREEMENT, troubles.UNREAD):
        return math.inf
    helpers_news = isinstance(it.woken_by, Recheck) and it.woken_by.seen
    has_changed = it.poke.trust == "earned" and (helpers_news or it.state.seen)
    met_a_fault = it.woken_by is not None and it.poke.fault is not None
    woke_in_vain = it.trigger_saw_something or has_changed or met_a_fault
    return _next_poke_at(it) if woke_in_vain or _rejected(it) else it.now


def _check_after(it: Situation) -> float:
    """Sleeping until a time of day is left to the triggerer, which follows a clock that is set."""
    return it.poke.until if it.poke.holds_from is None else 0.0


def _rejected(it: Situation) -> str | None:
    """The fingerprint that must not wake the task again."""
    if it.poke.trust == "earned":
        return None  # the trigger runs the whole check, and so turns down the same
    if it.poke.answer and it.poke.answer.state != "not_yet":
        return it.poke.answer.fingerprint  # this worker has turned it down
    if isinstance(it.woken_by, Recheck) and it.woken_by.doubt:
        return it.woken_by.saw  # only the triggerer can see it
    return None


def _warn_once(
    it: Situation, trouble: Trouble | None, doubt: Trouble | None
) -> tuple[TryState, list[Notice]]:
    state, new = it.state, []
    if doubt and not state.warned_of_doubt:
        new.append((doubt, max(_interval(it), pace.SAFETY_INTERVAL)))
        state = state._replace(warned_of_doubt=True)
    if trouble and trouble.kind != state.fallback:
        new.append((trouble, max(_interval(it), pace.FALLBACK_INTERVAL)))
    texts = [f"{why.cause}, so a worker will poke every {seconds:g} s. {why.cure}" for why, seconds in new]
    return state._replace(fallback=trouble and trouble.kind), [Notice("warning", text) for text in texts]


def _interval(it: Situation) -> float:
    return worker.interval(it.rules, it.state, it.now)
