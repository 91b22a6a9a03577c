"""A wait as it is shown: with what holds it up, in words, and as JSON."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any, NamedTuple

from airflow_deferral_provider._contract.records import Trouble
from airflow_deferral_provider._contract.spelling import spell_span, spell_time
from airflow_deferral_provider._status.blockers import Step
from airflow_deferral_provider._status.index import ALARMS
from airflow_deferral_provider._status.wait import Wait, name_of

#: Of a longer chain, the middle is left out.
MAX_STEPS = 20

_NEWS = {
    "found": "What it waits for has come",
    "answer": "The triggerer has an answer for a worker to confirm",
    "release": "It has been released",
    "other": "It has been woken",
}
_STATES = {
    None: "has not started",
    "success": "has succeeded",
    "failed": "has failed",
    "skipped": "was skipped",
    "removed": "was removed",
    "upstream_failed": "cannot run, as a task before it has failed",
    "up_for_retry": "is up for retry",
}
_PLAIN = (*Wait._fields[:8], "display_name", "map_label", "trigger", "mode", "awaited", "answer", "error")
_TIMES = ("since", "late_at", "deadline", "answered_at", "outage_since")


class Row(NamedTuple):
    wait: Wait
    flags: frozenset[str]
    dag_display_name: str | None = None
    trouble: Trouble | None = None
    #: What keeps it from a worker: "paused" or "pool_full".
    held_by: str | None = None
    blocked_by: tuple[Step, ...] = ()
    usually_ends_at: float | None = None

    @property
    def needs_attention(self) -> bool:
        return not self.flags.isdisjoint(ALARMS)

    @property
    def progress(self) -> str | None:
        """Where the task is, if it is on its way back to a worker, or cannot get there."""
        wait, news = self.wait, _NEWS.get(self.wait.woken_by or "")
        if self.held_by == "paused":
            if news:
                return f"{news}, and the task waits for its DAG to be unpaused."
            return "Its DAG is paused, and the task cannot go on until that is unpaused."
        news = news or "Its next poke is due"
        if self.held_by == "pool_full":
            return f"{news}, and the task waits for a slot in the pool {wait.pool}, which is full."
        if wait.state in ("scheduled", "queued"):
            return f"{news}, and the task waits for a worker."
        return f"{news}, and a worker is running the task." if wait.woken_by else None

    def as_json(self, now: float) -> dict[str, Any]:
        wait, trouble = self.wait, self.trouble
        return {
            **{name: getattr(wait, name) for name in _PLAIN},
            **{name: spelled(getattr(wait, name)) for name in _TIMES},
            **{name: name in self.flags for name in ("late", "poked_by_workers", "unwatched", "circular")},
            "dag_display_name": self.dag_display_name,
            "is_hidden": bool(wait.is_ours) and wait.awaited is None,
            "stays": wait.stays,
            "trouble": trouble.cause if trouble else None,
            "cure": trouble.cure if trouble else wait.cure,
            "found": wait.woken_by == "found",
            "held_by": self.held_by,
            "progress": self.progress,
            "usually_ends_at": spelled(self.usually_ends_at),
            "blocked_by": steps_as_json(self.blocked_by, now),
            "can_be_woken": wait.can_be_woken,
        }


def steps_as_json(chain: tuple[Step, ...], now: float) -> list[dict[str, Any]]:
    """In a sentence, a step is "{name}, which {says}", and the next one follows."""
    steps = []
    for number, step in enumerate(chain, start=1):
        is_root, skipped = number == len(chain), len(chain) - MAX_STEPS
        if MAX_STEPS // 2 < number <= MAX_STEPS // 2 + skipped:
            continue
        says = what_it_says(step, now) if is_root else "waits for" if step.wait else "is behind"
        if number == MAX_STEPS // 2 and skipped > 0:
            says = f"leads, after {skipped:,} more, to"
        ids = {name: getattr(step, name) for name in ("kind", *Wait._fields[:4], "state")}
        awaited, since = (step.wait.awaited, step.wait.since) if step.wait else (None, None)
        steps.append(
            {**ids, "name": name_of_step(step), "says": says, "awaited": awaited, "since": spelled(since)}
        )
    return steps


def in_a_sentence(steps: list[dict[str, Any]]) -> str:
    return "It waits for " + " ".join(f"{step['name']}, which {step['says']}" for step in steps) + "."


def subject_of(root: Step) -> str:
    """Waits whose roots have the same one are grouped, together with the waits for that thing itself."""
    match root.kind:
        case "waiting" if root.wait:
            return root.wait.subject
        case "paused":
            return f"the paused DAG {root.dag_id}"
        case "pool_full":
            return f"the full pool {root.pool}"
    run = f" of {root.run_id}" if root.run_id else ""
    return f"{name_of_step(root)}{run}, which {what_it_says(root, now=0)}"


def what_it_says(root: Step, now: float) -> str:
    date = spell_time(root.logical_date or 0)
    match root.kind:
        case "waiting" if wait := root.wait:
            what = wait.awaited or ("a person's input" if wait.mode == "input" else None)
            span = f"has waited {spell_span(now - wait.since)}" if wait.since else "is waiting"
            return f"{span} for {what}" if what else span
        case "circle":
            return "closes a circle of waits"
        case "no_dag":
            return "does not exist"
        case "no_run":
            return f"has no run at {date}"
        case "paused":
            return (
                "is held up because its DAG is paused" if root.run_id else f"is paused, with no run at {date}"
            )
        case "pool_full":
            return f"waits for a slot in the full pool {root.pool}"
        case "hidden":
            return "you may not see"
    return _STATES.get(root.state) or f"is {str(root.state).replace('_', ' ')}"


def name_of_step(step: Step) -> str:
    if step.dag_id is None:
        return "another DAG"
    return name_of(step.dag_id, step.task_id, step.map_index) if step.task_id else step.dag_id


def spelled(moment: float | None) -> str | None:
    return None if moment is None else datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds")
