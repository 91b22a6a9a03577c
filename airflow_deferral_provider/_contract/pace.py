"""The rules of time that workers and triggers share: intervals, outages and quiet periods."""

from __future__ import annotations

import math

from airflow_deferral_provider._contract.answer import Answer, Fault
from airflow_deferral_provider._contract.records import Notice, Seen

#: A worker rechecks this often when no trigger can watch, unless ``poke_interval`` is longer.
FALLBACK_INTERVAL = 60.0
#: And this often when a trigger watches but may not see everything.
SAFETY_INTERVAL = 300.0
#: Where a worker must repeat the trigger's check, that interval doubles up to this.
MAX_SAFETY_INTERVAL = 3600.0
#: Any triggerer may die. So a worker looks after about this long, and then at intervals that double.
FIRST_RECHECK = 3600.0
#: Faults stretch a short interval up to this, so a source that is back is soon noticed.
MAX_FAULT_BACKOFF = 30.0


def interval(poke_interval: float, backoff_since: float | None, max_wait: float | None, now: float) -> float:
    """Under ``exponential_backoff`` it doubles with each poke, which needs no memory of earlier pokes."""
    if backoff_since is None:
        return poke_interval
    base = poke_interval or 1.0
    doubled: float = base * 2 ** math.floor(math.log2(1 + max(now - backoff_since, 0) / base))
    return min(doubled, max_wait or doubled)


def after_faults(interval: float, faults: int) -> float:
    """The interval after so many faults in a row."""
    if faults < 2:
        return interval
    return max(interval, min(max(interval, 0.1) * 2.0 ** min(faults - 1, 16), MAX_FAULT_BACKOFF))


def track_outage(since: float | None, fault: Fault | None, now: float) -> tuple[float | None, list[Notice]]:
    """When the outage began, after one more check. Each end of an outage gets one line in the log."""
    if fault and since is None:
        return now, [Notice("warning", f"The source gives no answer; still trying: {fault.message}")]
    if not fault and since is not None:
        return None, [Notice("info", f"The source answers again after {now - since:.0f} s.")]
    return since, []


def track_quiet(seen: Seen | None, answer: Answer, period: float, now: float) -> Seen | None:
    """Goes by what checks have seen: a copy can keep an old time, and S3 dates an upload by its start."""
    if not period or answer.state == "not_yet":
        return None
    return seen if seen and seen[0] == answer.fingerprint else [answer.fingerprint, now]


def quiet_at(seen: Seen | None, period: float) -> float:
    """When what was found will count, if it stays as it is."""
    return seen[1] + period if seen else -math.inf
