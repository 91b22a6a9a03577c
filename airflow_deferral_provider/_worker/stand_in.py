"""A source of ours watches for a sensor that is not ours. That sensor's own poke still decides."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from airflow_deferral_provider._airflow import official
from airflow_deferral_provider._contract import pace, worker
from airflow_deferral_provider._contract.events import Event, Found, Recheck
from airflow_deferral_provider._contract.plain import fingerprint
from airflow_deferral_provider._contract.records import Poke
from airflow_deferral_provider._worker.check import InHelper, InTriggerer, Result, StandIn, Try
from airflow_deferral_provider._worker.own_code import OwnCode
from airflow_deferral_provider._worker.source_check import SourceCheck
from airflow_deferral_provider.sources import Answer, LastingFault

#: After so many, a helper pokes, which turns an answer down without a worker.
_MAX_WAKES_IN_VAIN = 3


def after_event(event: Event | None, current: Try) -> Event | None:
    """Call this on a resume. Returns the event as the sensor is to take it."""
    state = current.state
    if state.watched is None:
        return event
    pause = 2 * max(worker.interval(current.rules, state, current.now()), pace.FALLBACK_INTERVAL)
    is_prompt = isinstance(event, Recheck) and event.saw and current.now() - state.deferred_at <= pause
    current.state = state._replace(prompt_wakes=state.prompt_wakes + 1 if is_prompt else 0, watched=None)
    if not isinstance(event, Found):
        return event
    if _fingerprint_now(current) != state.watched:  # in reschedule mode, the arguments may have changed
        return Recheck()
    official.take_as_found(current.check.task)
    return Found(None)  # what the source has found is not the sensor's result


def around(poke: Callable[[], Result], current: Try, own_code: OwnCode) -> Result:
    """Runs the poke. Where that would leave the wait to a helper, a stand-in takes the helper's place."""
    try:
        stand_in = _choose(current, own_code)
    except LastingFault as reason:
        return _without_a_stand_in(poke(), str(reason), current)
    if stand_in is None:
        return poke()
    if current.state.outage_since is not None and _is_an_outage_to_sit_out(
        seen := _ask(stand_in, current), current
    ):
        return _watching(seen, stand_in, current)
    if not _is_left_to_a_helper(own := poke()):
        return own
    seen = _ask(stand_in, current)
    if seen.poke.fault:
        return _without_a_stand_in(own, seen.poke.fault.message, current)
    answer = seen.poke.answer
    if answer and answer.state == "found":
        if answer.holds_from is not None:  # Airflow 2's TimeSensor forgets at midnight that its time has come
            return own._replace(poke=Poke(done=True))
        # It may have come since the poke, and the trigger ignores what a worker has turned down.
        if not _is_left_to_a_helper(own := own_code.poke(current)):
            return own
    return _watching(seen._replace(poke=Poke(trust="confirm")) if seen.poke.done else seen, stand_in, current)


def _choose(current: Try, own_code: OwnCode) -> StandIn | None:
    """Raises a ``LastingFault`` with the reason, if the sensor's class has one but this wait does not."""
    if (stand_in := current.check.stand_in()) is None:
        return None
    if own_code.may_render_otherwise:
        raise LastingFault("in reschedule mode, its templates may give other values at each poke")
    if current.state.prompt_wakes >= _MAX_WAKES_IN_VAIN:
        raise LastingFault("what it turns down keeps changing, and each change would start a worker")
    return stand_in


def _is_left_to_a_helper(result: Result) -> bool:
    poke = result.poke
    return isinstance(result.meanwhile, InHelper) and not (
        poke.done or poke.error or poke.stay or poke.disputed
    )


def _without_a_stand_in(own: Result, reason: str, current: Try) -> Result:
    if _is_left_to_a_helper(own):
        current.check.task.log.info("A helper process will poke, since no source can stand in: %s", reason)
    return own


def _watching(seen: Result, stand_in: StandIn, current: Try) -> Result:
    if isinstance(seen.meanwhile, InTriggerer):
        current.state = current.state._replace(watched=fingerprint(stand_in.condition))
    return seen


def _fingerprint_now(current: Try) -> str | None:
    try:
        stand_in = current.check.stand_in()
    except LastingFault:
        return None
    return fingerprint(stand_in.condition) if stand_in else None


def _ask(stand_in: StandIn, current: Try) -> Result:
    return SourceCheck(
        source=lambda: stand_in.source,
        condition=lambda: stand_in.condition,
        own_hook=lambda: None,
        judge=lambda: None if stand_in.may_come_and_go else _leave_it_to_the_poke,
        optional_conn_id=lambda: stand_in.optional_conn_id,
    ).poke(current)


def _leave_it_to_the_poke(answer: Answer, context: Any) -> bool:
    return False


def _is_an_outage_to_sit_out(seen: Result, current: Try) -> bool:
    """A trigger has met it, and has woken the task only because a worker was due anyway."""
    state, fault = current.state, seen.poke.fault
    has_time = current.now() < min(state.deadline, worker.outage_limit(current.rules, state))
    return bool(fault and fault.passing and has_time)
