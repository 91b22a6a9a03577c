"""Adds up slot time into the report's data."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from math import ceil
from typing import Any

from airflow_deferral_provider.cli._burn._history import Try
from airflow_deferral_provider.cli._burn._slots import Span, Use

HOUR = 3600
NAMES: dict[str, Callable[[Try], str]] = {
    "dag_id": lambda attempt: attempt.key.dag_id,
    "task_id": lambda attempt: attempt.key.task_id,
    "operator": lambda attempt: attempt.operator,
    "pool": lambda attempt: attempt.pool,
    "queue": lambda attempt: attempt.queue,
}


def summarise(uses: Sequence[Use], period: Span, concurrency: int) -> dict[str, Any]:
    waits = [use for use in uses if use.attempt.is_sensor and use.held]
    others = [use for use in uses if not use.attempt.is_sensor]
    jobs = [use for use in others if use.attempt.kind == "job" and use.held]
    by_hour = zip(_mean_by_hour(waits, period), _mean_by_hour(others, period), strict=True)
    return {
        "total": {**_sums(waits), "all_tasks_hours": sum(_hours(use.held) for use in uses)},
        "by_dag": _ranked(waits, "dag_id"),
        "by_task": _ranked(waits, "dag_id", "task_id", "operator"),
        "by_pool": _ranked(waits, "pool"),
        "by_queue": _ranked(waits, "queue"),
        "jobs": {"total": _sums(jobs), "by_task": _ranked(jobs, "dag_id", "task_id", "operator")},
        "by_hour": [
            {"hour": hour, "waiting_slots": waiting, "other_slots": other}
            for hour, (waiting, other) in enumerate(by_hour)
        ],
        "workers": [
            {"queue": queue, **_workers(group, concurrency)}
            for (queue,), group in _groups((use for use in uses if use.held or use.queued), "queue")
        ],
    }


def _groups(uses: Iterable[Use], *names: str) -> list[tuple[tuple[str, ...], list[Use]]]:
    groups = defaultdict(list)
    for use in uses:
        groups[tuple(NAMES[name](use.attempt) for name in names)].append(use)
    return sorted(groups.items())


def _ranked(waits: Sequence[Use], *names: str) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [
        {**dict(zip(names, values, strict=True)), **_sums(group, in_pool_slots="pool" in names)}
        for values, group in _groups(waits, *names)
    ]
    return sorted(rows, key=lambda row: -row["waiting_hours"])


def _sums(waits: Sequence[Use], in_pool_slots: bool = False) -> dict[str, Any]:
    waiting = estimated = give_back = 0.0
    for use in waits:
        weight = use.attempt.pool_slots if in_pool_slots else 1
        held = _hours(use.held) * weight
        waiting += held
        estimated += 0 if use.exact else held
        give_back += held - _hours(use.held_if_deferred) * weight
    return {
        "tries": len(waits),
        "modes": sorted({use.mode for use in waits}),
        "waiting_hours": waiting,
        "estimated_hours": estimated,
        "give_back_hours": give_back,
        "starts": sum(use.starts for use in waits),
        "starts_if_deferred": sum(use.starts_if_deferred for use in waits),
    }


def _hours(spans: Iterable[Span]) -> float:
    return sum(end - start for start, end in spans) / HOUR


def _mean_by_hour(uses: Sequence[Use], period: Span) -> list[float]:
    held = _seconds_by_hour(span for use in uses for span in use.held)
    covered = _seconds_by_hour([period])
    return [seconds / whole if whole else 0.0 for seconds, whole in zip(held, covered, strict=True)]


def _seconds_by_hour(spans: Iterable[Span]) -> list[float]:
    seconds = [0.0] * 24
    for start, end in spans:
        for hour in range(int(start // HOUR), ceil(end / HOUR)):
            seconds[hour % 24] += min(end, (hour + 1) * HOUR) - max(start, hour * HOUR)
    return seconds


def _workers(uses: Sequence[Use], concurrency: int) -> dict[str, int]:
    now = _peak(span for use in uses for span in use.queued + use.held)
    # Without the DAG files, nothing tells which jobs could be adopted.
    deferred = _peak(
        span
        for use in uses
        for span in use.queued + (use.held_if_deferred if use.attempt.is_sensor else use.held)
    )
    without = _peak(span for use in uses if not use.attempt.is_sensor for span in use.queued + use.held)
    return {
        "peak_tasks": now,
        "peak_workers": ceil(now / concurrency),
        "peak_tasks_if_deferred": deferred,
        "peak_workers_if_deferred": ceil(deferred / concurrency),
        "peak_tasks_without_waits": without,
        "peak_workers_without_waits": ceil(without / concurrency),
    }


def _peak(spans: Iterable[Span]) -> int:
    # At the same moment an end sorts before a start, so back-to-back spans do not overlap.
    steps = sorted(step for start, end in spans for step in ((start, 1), (end, -1)))
    return max(accumulate(change for _, change in steps), default=0)
