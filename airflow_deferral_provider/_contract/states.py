"""The states that a wait can be in between two pokes on a worker, and what leads to each."""

from __future__ import annotations

from typing import NamedTuple

from airflow_deferral_provider._contract import troubles
from airflow_deferral_provider._contract.events import Event, Recheck, StillPoking, TimedOut
from airflow_deferral_provider._contract.records import Poke, Rules, State, Trouble, TryState
from airflow_deferral_provider._contract.trigger import TRUE_POKE

#: After a crash, Airflow's own timer paces the rechecks for this long: a trigger that cannot be loaded
#: fails at once, and would wake the task without end.
CRASH_QUARANTINE = 600.0


class Situation(NamedTuple):
    """What a worker knows after a poke that has not ended the wait."""

    rules: Rules
    state: TryState
    woken_by: Event | None
    poke: Poke
    now: float
    #: Why no trigger can run this check, if none can.
    obstacle: Trouble | None = None
    triggerer_alive: bool = True

    @property
    def trigger_saw_something(self) -> bool:
        return isinstance(self.woken_by, Recheck) and self.woken_by.saw is not None


def next_state(it: Situation) -> tuple[State, Trouble | None]:
    """The state that follows from any other, and why no trigger is relied on in it."""
    rules, state, woken_by, poke, now, obstacle, triggerer_alive = it
    crashed_lately = state.crashed_at is not None and now < state.crashed_at + CRASH_QUARANTINE
    # If what a trigger has found is gone meanwhile, the next trigger would wait for it to come again.
    cannot_read_the_rest = poke.fault and state.found_in_part is not None
    reported = troubles.reported_by(woken_by)

    # The first row that applies decides.
    transitions = [
        (rules.mode != "deferred",              State.OWN_MODE,     None),
        (poke.stay,                             State.OWN_MODE,     None),
        (_could_not_repeat(it),                 State.ON_A_TIMER,   troubles.NOT_REPEATED),
        (_was_too_slow(it),                     State.ON_A_TIMER,   troubles.TOO_SLOW),
        (obstacle,                              State.ON_A_TIMER,   obstacle),
        (crashed_lately,                        State.ON_A_TIMER,   troubles.CRASHED),
        (not triggerer_alive,                   State.WORKERS_POKE, troubles.NO_TRIGGERER),
        (isinstance(woken_by, TimedOut),        State.WORKERS_POKE, troubles.UNREPORTED),
        (_only_the_trigger_found_it(it),        State.WORKERS_POKE, troubles.DISAGREEMENT),
        (cannot_read_the_rest,                  State.WORKERS_POKE, troubles.UNREAD),
        (poke.fault and rules.silent_fail,      State.WORKERS_POKE, troubles.SILENCED),
        (_is_the_triggers_fault(it, reported),  State.WORKERS_POKE, reported),
        (True,                                  State.WATCHED,      None),
    ]  # fmt: skip
    return next((following, trouble) for applies, following, trouble in transitions if applies)


def _could_not_repeat(it: Situation) -> bool:
    """A helper's poke was true twice, and is not true here. That stands for the rest of the try."""
    if it.state.fallback == troubles.NOT_REPEATED.kind:
        return True
    was_true = isinstance(it.woken_by, Recheck) and it.woken_by.saw == TRUE_POKE
    return it.poke.trust == "earned" and was_true and not it.poke.fault


def _was_too_slow(it: Situation) -> bool:
    """That too stands for the rest of the try, so that slow pokes do not crowd the triggerer."""
    has_outlasted = isinstance(it.woken_by, StillPoking) and it.woken_by.is_overdue
    return has_outlasted or it.state.fallback == troubles.TOO_SLOW.kind


def _only_the_trigger_found_it(it: Situation) -> bool:
    """The trigger saw something, and had no doubts, where the worker sees nothing at all."""
    poke = it.poke
    sees_nothing = not poke.fault and poke.answer and poke.answer.state == "not_yet" and poke.seen is None
    return bool(sees_nothing) and it.trigger_saw_something and not troubles.doubt_in(it.woken_by)


def _is_the_triggers_fault(it: Situation, reported: Trouble | None) -> bool:
    if reported is None or it.poke.fault is None:
        return reported is not None
    if it.state.fallback:
        # The trigger has tolerated its faults, and so has not said whether they pass. Unless they are why
        # workers poke, it gets the chance to.
        return reported.kind == it.state.fallback
    # An outage that both meet is the trigger's to sit out. Any other fault would wake the task again at once.
    return not (isinstance(it.woken_by, Recheck) and it.woken_by.outage_since is not None)
