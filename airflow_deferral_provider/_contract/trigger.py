"""When a trigger wakes its task. Where it is in any doubt, it asks for a worker."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple, cast

from airflow_deferral_provider._contract import events, pace, reporting, troubles
from airflow_deferral_provider._contract.answer import Answer, Fault
from airflow_deferral_provider._contract.events import Failed, Found, Poked, Recheck, TriggersEvent
from airflow_deferral_provider._contract.records import Notice, Plan, Seen

#: The fingerprint of a helper's answer if the poke was true, and not just one that a worker must hear of.
TRUE_POKE = "true"
_NO_ANSWER_YET = Fault(troubles.NO_ANSWER_YET, passing=True)


class WatchState(NamedTuple):
    """What a trigger has learnt since it started. It is not stored."""

    began: float
    outage_since: float | None
    seen: Seen | None
    #: Why the last check had no answer.
    fault: Fault | None = None
    #: The last answer, if there has been one.
    answer: Answer | None = None
    #: One answer without a doubt shows that the triggerer sees what workers see.
    is_certain: bool = False
    #: The last output that was logged, and how many have been.
    output: str = ""
    outputs: int = 0


def start(plan: Plan, now: float) -> WatchState:
    # Workers stand down only for a trigger that has had an answer.
    return WatchState(now, plan.outage_since, plan.seen, _NO_ANSWER_YET if plan.tolerate_faults else None)


def interval(plan: Plan, now: float) -> float:
    return pace.interval(plan.poke_interval, plan.backoff_since, plan.max_wait, now)


def after_check(
    plan: Plan, watch: WatchState, outcome: Answer | Fault, now: float
) -> tuple[WatchState, TriggersEvent | None, list[Notice]]:
    watch, shown = _show_output(watch, outcome.output, now)
    if isinstance(outcome, Fault):
        watch, wake, notices = _after_fault(plan, watch._replace(fault=outcome), outcome, now)
        return watch, wake, shown + notices
    _, notices = pace.track_outage(watch.outage_since, None, now)
    seen = pace.track_quiet(watch.seen, outcome, plan.quiet_period, now)
    is_certain = watch.is_certain or outcome.doubt is None
    watch = watch._replace(outage_since=None, seen=seen, fault=None, answer=outcome, is_certain=is_certain)
    return watch, _event_for(plan, watch, outcome, now), shown + notices


def _show_output(watch: WatchState, output: str, now: float) -> tuple[WatchState, list[Notice]]:
    if output in ("", watch.output) or now < reporting.next_turn(watch.began, watch.outputs):
        return watch, []
    notice = Notice("info", f"The poke logged:\n{output}")
    return watch._replace(output=output, outputs=watch.outputs + 1), [notice]


def _after_fault(
    plan: Plan, watch: WatchState, fault: Fault, now: float
) -> tuple[WatchState, Recheck | None, list[Notice]]:
    if plan.tolerate_faults:
        return watch, None, []
    if not fault.passing:
        return watch, Recheck(fault.message, cure=fault.cure), []
    outage_since, notices = pace.track_outage(watch.outage_since, fault, now)
    watch = watch._replace(outage_since=outage_since)
    given_up = replace(recheck(watch), until=None) if now >= _patience_ends(plan, watch) else None
    return watch, given_up, notices


def _event_for(plan: Plan, watch: WatchState, answer: Answer, now: float) -> TriggersEvent | None:
    if plan.trust == "earned":
        return _event_of_a_helper(plan, answer)
    if answer.state == "not_yet" or now < pace.quiet_at(watch.seen, plan.quiet_period):
        return None
    if plan.rejected is not None and answer.fingerprint == plan.rejected:
        return None
    if plan.trust == "final":
        return Failed(answer.note) if answer.state == "failed" else Found(answer.value)
    if answer.holds_from is not None or not watch.is_certain:
        return recheck(watch)  # only a worker knows whether that time was before the deadline
    if answer.state == "failed" or plan.trust != "counts":
        return Recheck(saw=answer.fingerprint, seen=watch.seen)
    return Found(answer.value if answer.storable else None, answer.storable and answer.is_whole)


def _event_of_a_helper(plan: Plan, answer: Answer) -> TriggersEvent | None:
    """A helper that has found something has the event for it as its answer's value."""
    if answer.state == "not_yet":
        return Poked(plan.disputed, is_confirmed=True) if plan.disputed else None
    if plan.disputed and answer.fingerprint == TRUE_POKE:
        return Recheck(saw=answer.fingerprint)  # it is true only on that machine
    return cast(TriggersEvent, events.parse(answer.value))


def why_not_yet(plan: Plan, watch: WatchState, answer: Answer, now: float) -> Answer:
    """An answer that has brought no event, with the note that a worker would give it."""
    if answer.state != "found":
        return answer._replace(remark="") if answer.remark else answer
    is_settling = now < pace.quiet_at(watch.seen, plan.quiet_period)
    return Answer.not_yet(reporting.not_quiet(plan.quiet_period) if is_settling else reporting.TURNED_DOWN)


def wake_at(plan: Plan, watch: WatchState) -> float:
    """When to send ``recheck``, if no check has brought an event by then."""
    moments = [plan.recheck_at]
    if watch.answer and not watch.is_certain:
        moments.append(watch.began + max(interval(plan, watch.began), pace.SAFETY_INTERVAL))
    if watch.fault and not plan.tolerate_faults:
        # Not while the server has asked to be left alone: in poke mode, no worker would look then either.
        moments.append(max(_patience_ends(plan, watch), watch.fault.until or 0.0))
    return min(moments)


def _patience_ends(plan: Plan, watch: WatchState) -> float:
    limit = math.inf if watch.outage_since is None else watch.outage_since + plan.max_outage
    if watch.answer is None and plan.outage_since is None:
        # The worker got an answer and this triggerer never has, so it may have no route to the source.
        return min(limit, watch.began + pace.FALLBACK_INTERVAL)
    return limit


def recheck(watch: WatchState) -> Recheck:
    if fault := watch.fault:
        return Recheck(fault.message, watch.outage_since, seen=watch.seen, cure=fault.cure, until=fault.until)
    if watch.answer and not watch.is_certain:
        return Recheck(saw=watch.answer.fingerprint, doubt=watch.answer.doubt)
    return Recheck(None, watch.outage_since, seen=watch.seen)
