"""When a try held a worker slot, and when it would have held one had it deferred."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import inf
from statistics import median
from typing import NamedTuple

from airflow_deferral_provider.cli._burn._history import Try

#: Seconds, for a history that has no short run to measure.
ASSUMED_SHORT_RUN = 5.0
#: The API shows a sensor's mode only once it leaves its slot. One that ends in its first run within so many
#: seconds has not waited for long enough to tell, or to gain by deferring.
SHORT_WAIT = 30
#: A task that leaves its slot in other tries is taken to have had a slow first poke, up to this length.
SLOW_POKE = 900
OFF_WORKER = ("deferred", "up_for_reschedule", "scheduled", "queued")


class Span(NamedTuple):
    start: float
    end: float


class Run(NamedTuple):
    """One stay on a worker."""

    start: float
    #: None if Airflow did not record it.
    end: float | None


class ShortRun(NamedTuple):
    seconds: float
    measured: bool


class Use(NamedTuple):
    """A try's part of the period."""

    attempt: Try
    mode: str
    exact: bool
    held: list[Span]
    queued: list[Span]
    held_if_deferred: list[Span]
    starts: int
    starts_if_deferred: int


def short_run(tries: Iterable[Try]) -> ShortRun:
    """How long a sensor takes to start, check once and leave its slot."""
    lengths = [
        end - start
        for attempt in tries
        if attempt.is_sensor and _mode(attempt, runs := _runs(attempt)) != "poke" and attempt.events
        for start, end in runs
        if end is not None and end != inf
    ]
    return ShortRun(median(lengths), True) if lengths else ShortRun(ASSUMED_SHORT_RUN, False)


def uses(tries: Sequence[Try], short: float, period: Span) -> list[Use]:
    shown = ((attempt, _mode(attempt, _runs(attempt))) for attempt in tries)
    usual = {_task(attempt): mode for attempt, mode in shown if mode != "poke"}
    return [_use(attempt, usual.get(_task(attempt)), short, period) for attempt in tries]


def _task(attempt: Try) -> tuple[str, str]:
    return attempt.key.dag_id, attempt.key.task_id


def _use(attempt: Try, usual_mode: str | None, short: float, period: Span) -> Use:
    runs = _runs(attempt)
    held = [
        Span(run.start, min(run.start + short, following.start) if run.end is None else run.end)
        for run, following in pairwise([*runs, Run(inf, inf)])
    ]
    mode = _mode(attempt, runs)
    gains = attempt.kind != "other" and mode != "deferred"
    longest_first_poke = SLOW_POKE if usual_mode else SHORT_WAIT
    if mode == "poke" and sum(end - start for start, end in held) <= longest_first_poke:
        mode, gains = usual_mode or "short", False
    exact = bool(attempt.events) and all(run.end is not None for run in runs)
    deferred = _if_deferred(attempt, held, short) if gains else held
    return Use(
        attempt,
        mode,
        exact,
        held=_clip(held, period),
        queued=_clip(_queued(attempt, held), period),
        held_if_deferred=_clip(deferred, period),
        starts=_starts(held, period),
        starts_if_deferred=_starts(deferred, period),
    )


def _starts(spans: Iterable[Span], period: Span) -> int:
    return sum(period.start <= span.start < period.end for span in spans)


def _runs(attempt: Try) -> list[Run]:
    runs: list[Run] = []
    for when, event in attempt.events:
        if event == "running":
            runs.append(Run(when, None))
        elif runs and runs[-1].end is None:
            runs[-1] = Run(runs[-1].start, when)
    if not attempt.events:
        runs = _runs_from_dates(attempt)
    if runs and runs[-1].end is None:
        start = runs[-1].start
        if attempt.state == "running":
            runs[-1] = Run(start, inf)
        elif attempt.state != "deferred" and attempt.end and attempt.end >= start:
            runs[-1] = Run(start, attempt.end)
    return runs


def _runs_from_dates(attempt: Try) -> list[Run]:
    # Until a retry starts, it carries the dates of the try before it.
    if attempt.start is None or attempt.state in ("scheduled", "queued"):
        return []
    # Queued after it started: it deferred and came back.
    if attempt.queued and attempt.queued > attempt.start:
        return [Run(attempt.start, None), Run(attempt.queued, None)]
    # Airflow gives dates to a task that it skips or that does nothing, but never queues it.
    return [Run(attempt.start, None)] if attempt.queued else []


def _mode(attempt: Try, runs: Sequence[Run]) -> str:
    seen = {attempt.state, *(event for _, event in attempt.events)}
    if "deferred" in seen:
        return "deferred"
    if "up_for_reschedule" in seen:
        return "reschedule"
    if len(runs) < 2 or attempt.start is None:
        return "poke"
    # A deferred task keeps its first start date. A rescheduled one takes that of its latest poke.
    first, last = (abs(run.start - attempt.start) for run in (runs[0], runs[-1]))
    return "deferred" if first < last else "reschedule"


def _if_deferred(attempt: Try, held: list[Span], short: float) -> list[Span]:
    """A deferred wait still runs twice: once to defer, and once to finish."""
    if len(held) == 1:
        start, end = held[0]
        if end - start <= 2 * short:
            return held
        return [Span(start, start + short), Span(end - short, end)]
    return held[:1] if attempt.state in OFF_WORKER else held[:1] + held[1:][-1:]


def _queued(attempt: Try, held: Sequence[Span]) -> list[Span]:
    if attempt.queued is None:
        return []
    if attempt.state == "queued":
        return [Span(attempt.queued, inf)]
    return [Span(attempt.queued, span.start) for span in held if span.start >= attempt.queued][:1]


def _clip(spans: Iterable[Span], period: Span) -> list[Span]:
    clipped = (Span(max(start, period.start), min(end, period.end)) for start, end in spans)
    return [span for span in clipped if span.start < span.end]
