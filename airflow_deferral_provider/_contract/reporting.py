"""What a wait reports while it goes on, to its log and to the list of waits, and how often."""

from __future__ import annotations

import math

from airflow_deferral_provider._contract import plain
from airflow_deferral_provider._contract.answer import Fault
from airflow_deferral_provider._contract.events import ByHand, Release
from airflow_deferral_provider._contract.records import Notice, Plan, Poke, Rules, TryState, Words
from airflow_deferral_provider._contract.spelling import spell_time
from airflow_deferral_provider._contract.status import Status

#: So many changes are reported at once. After that a wait earns one more for each minute that it lasts.
FREE_CHANGES = 10
SECONDS_PER_CHANGE = 60.0
TURNED_DOWN = "what is there was turned down"


def not_quiet(period: float) -> str:
    return f"it has not been unchanged for {period:g} s"


def next_turn(began: float, changes: int) -> float:
    """When one more change may be reported."""
    return -math.inf if changes < FREE_CHANGES else began + (changes + 1 - FREE_CHANGES) * SECONDS_PER_CHANGE


def opening(rules: Rules, state: TryState, late_at: float | None) -> list[Notice]:
    limits = f"times out at {spell_time(round(state.deadline, 0))}"
    if late_at is not None and late_at < state.deadline:
        limits = f"is late at {spell_time(round(late_at, 0))}, and {limits}"
    notices = [Notice("info", f"Waiting for {rules.awaited}. The wait {limits}.")]
    if late_at is not None and state.deadline <= late_at == state.late_at:
        text = f"late_at comes to {spell_time(late_at)}, so the wait will time out before it is late."
        notices.append(Notice("warning", text))
    return notices


def asked_by_hand(asked: ByHand) -> Notice:
    if isinstance(asked, Release):
        return Notice("warning", f"{asked.user} has released this wait: {asked.reason}")
    return Notice("info", f"{asked.user} has asked for a check.")


def after_poke(state: TryState, poke: Poke, now: float) -> tuple[TryState, list[Notice]]:
    """On a worker. A change that has to wait for its turn is reported after a later poke."""
    answer = poke.why_not_yet
    if poke.fault or answer == state.answer or now < next_turn(state.started_at, state.answers_told):
        return state, []
    # A trigger may know only the first parts of what this worker knows. That is no change.
    digests = [_digest(poke.words[: count + 1]) for count in range(len(poke.words) or 1)]
    changes = state.answers_told + 1
    state = state._replace(answer=answer, answered_at=now, answers_told=changes, answer_digests=digests)
    return state, [_not_yet(answer)] if answer or changes > 1 else []


def after_check(
    plan: Plan, last: Status | None, outcome: Words | Fault, outage_since: float | None, now: float
) -> tuple[Status | None, Notice | None]:
    """
    In the triggerer: the record to write and the line to log, each only if something has changed.

    :param last: the last record of this trigger. Before its first, it goes by what the worker knew.
    """
    last = last or Status(plan.status_id, outage_since=plan.outage_since)
    record, line = last._replace(outage_since=outage_since), None
    if not isinstance(outcome, Fault):
        answer = "; ".join(outcome)
        own_answer = None if _digest(outcome) in plan.known_answers else answer
        if own_answer != last.answer:
            record, line = record._replace(answer=own_answer, answered_at=now), _not_yet(answer)
    if record == last:
        return None, None
    return record._replace(error=outcome.message if isinstance(outcome, Fault) else None), line


def _not_yet(answer: str) -> Notice:
    return Notice("info", f"Not yet: {answer}." if answer else "Not yet.")


def _digest(words: Words) -> str:
    """Short, and free of the answer's text, so that a trigger's arguments can hold it."""
    return plain.fingerprint("; ".join(words))[:8]
