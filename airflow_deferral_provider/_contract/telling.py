"""What a wait says of itself while it goes on, and how often."""

from __future__ import annotations

import math
from datetime import UTC, datetime

from airflow_deferral_provider._contract import plain
from airflow_deferral_provider._contract.records import Notice, Rules, TryState

#: So many changes are told at once. After that a wait earns one more for each minute that it lasts.
FREE_CHANGES = 10
SECONDS_PER_CHANGE = 60.0

TURNED_DOWN = "what is there was turned down"


def not_quiet(period: float) -> str:
    return f"it has not been unchanged for {period:g} s"


def next_turn(began: float, told: int) -> float:
    """When one more change may be told."""
    return -math.inf if told < FREE_CHANGES else began + (told + 1 - FREE_CHANGES) * SECONDS_PER_CHANGE


def opening(rules: Rules, state: TryState) -> Notice:
    late = f" It is late from {spell(state.started_at + rules.late_after)}." if rules.late_after else ""
    return Notice("info", f"Waiting for {rules.awaited}, until {spell(state.deadline)}.{late}")


def after_answer(state: TryState, answer: str, now: float) -> tuple[TryState, list[Notice]]:
    """On a worker. A change that has to wait for its turn is told after a later poke."""
    if answer == state.answer or now < next_turn(state.started_at, state.answers_told):
        return state, []
    state = state._replace(answer=answer, answered_at=now, answers_told=state.answers_told + 1)
    return state, [not_yet(answer)] if answer or state.answers_told > 1 else []


def not_yet(answer: str) -> Notice:
    return Notice("info", f"Not yet: {answer}." if answer else "Not yet.")


def digest(answer: str) -> str:
    """Short, and free of the answer's text, so that a trigger's arguments can hold it."""
    return plain.fingerprint(answer)[:8]


def digests_of(answer: str) -> str:
    """Of all that a trigger may say when nothing has changed. Only a worker may know what follows "; "."""
    return f"{digest(answer)} {digest(answer.partition('; ')[0])}"


def spell(moment: float) -> str:
    try:
        return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%S} UTC"
    except (OverflowError, ValueError):
        return "the end of time"
