"""Reads every try of every task that was active since a given time, with its events."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from airflow_deferral_provider._airflow.class_names import (
    is_named_like_a_job_operator,
    is_named_like_a_sensor,
)
from airflow_deferral_provider.cli._burn._api import URL_CURE, Api, NotFound, Refused
from airflow_deferral_provider.cli._report import Misuse

UNFINISHED = ["scheduled", "queued", "running", "deferred", "up_for_reschedule", "restarting"]
# A try's last run ends at its end_date, so the events that end a try need not be read.
EVENTS = ["running", "deferred", "up_for_reschedule"]


class Key(NamedTuple):
    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    try_number: int


class Patterns(NamedTuple):
    """By the name of the option that gives them."""

    sensor: Sequence[str]
    job: Sequence[str]


@dataclass
class Try:
    key: Key
    operator: str
    kind: Literal["sensor", "job", "other"]
    state: str | None
    pool: str
    pool_slots: int
    queue: str
    #: When its latest run was queued. All times are seconds since the epoch.
    queued: float | None
    start: float | None
    end: float | None
    events: list[tuple[float, str]] = field(default_factory=list)

    @property
    def is_sensor(self) -> bool:
        return self.kind == "sensor"


def iso(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat()


def read(api: Api, since: float, patterns: Patterns) -> list[Try]:
    try:
        tries = _tries(api, since, patterns)
        _add_events(api, since, tries)
    except (KeyError, TypeError, ValueError):
        raise Misuse(f"The history is not in the form that Airflow 2.11 or 3 gives. {URL_CURE}") from None
    for option, given in patterns._asdict().items():
        for pattern in given:
            if not any(_matches(each.operator, each.key, [pattern]) for each in tries):
                api.notes.append(f"--{option} {pattern} matches no task in this period.")
    return tries


def _tries(api: Api, since: float, patterns: Patterns) -> list[Try]:
    order = {} if api.is_v1 else {"order_by": "id"}  # Version 1 cannot sort task instances.
    latest: dict[tuple[object, ...], Try] = {}
    # In this order, a task that ends between the two queries is still seen.
    queries: dict[str, dict[str, Any]] = {
        "unfinished": {"state": UNFINISHED},
        "finished": {"end_date_gte": iso(since)},
    }
    for name, query in queries.items():
        rows = api.rows(
            "/dags/~/dagRuns/~/taskInstances", "task_instances", f"Reading {name} tasks", **query, **order
        )
        listed = [_parse(row, patterns) for row in rows]
        distinct = {each.key[:4]: each for each in listed}
        if len(distinct) < len(listed):
            api.notes.append(f"The list of {name} tasks shifted while it was read, so some may be missing.")
        latest.update(distinct.items())
    tries = {each.key: each for each in latest.values()}
    retried = [key for key in tries if key.try_number > 1]
    for key in api.progress.track(retried, description="Reading earlier tries"):
        dag, run, task = (quote(part, safe="") for part in key[:3])
        index = f"/{key.map_index}" if key.map_index >= 0 else ""
        with suppress(NotFound):  # Deleted since it was listed.
            reply = api.get(f"/dags/{dag}/dagRuns/{run}/taskInstances/{task}{index}/tries")
            for earlier in (_parse(row, patterns) for row in reply["task_instances"]):
                tries.setdefault(earlier.key, earlier)
    return list(tries.values())


def _add_events(api: Api, since: float, tries: Sequence[Try]) -> None:
    events: defaultdict[Key, set[tuple[float, str]]] = defaultdict(set)

    def fetch(**query: str) -> None:
        query["order_by"] = "event_log_id"
        included = ",".join(EVENTS) if api.is_v1 else EVENTS
        for row in api.rows("/eventLogs", "event_logs", "Reading events", included_events=included, **query):
            if row["event"] in EVENTS:
                events[_key(row, row["run_id"])].add((_time(row["when"]) or 0, row["event"]))

    # Asking for these one by one keeps a task that has hung for a year from costing a year of events.
    older = [each.key for each in tries if each.start and each.start < since <= (each.end or since)]
    try:
        fetch(after=iso(since))
        for key in api.progress.track(sorted({key[:3] for key in older}), description="Reading older events"):
            fetch(dag_id=key[0], run_id=key[1], task_id=key[2], before=iso(since + 1))
    except (Refused, NotFound):
        api.notes.append("The event log could not be read. Let this user read audit logs for better figures.")
        return
    for each in tries:
        each.events = sorted(events[each.key])


def _parse(row: Any, patterns: Patterns) -> Try:
    key, operator = _key(row, row["dag_run_id"]), row["operator"] or ""
    return Try(
        key,
        operator,
        _kind(operator, key, patterns),
        row["state"],
        row["pool"] or "",
        int(row["pool_slots"] or 1),
        row["queue"] or "",
        _time(row["queued_when"]),
        _time(row["start_date"]),
        _time(row["end_date"]),
    )


def _matches(operator: str, key: Key, patterns: Sequence[str]) -> bool:
    names = (operator, f"{key.dag_id}.{key.task_id}")
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)


def _kind(operator: str, key: Key, patterns: Patterns) -> Literal["sensor", "job", "other"]:
    is_a_sensor = is_named_like_a_sensor(operator) or operator == "HttpJobOperator"
    if is_a_sensor or _matches(operator, key, patterns.sensor):
        return "sensor"
    return (
        "job" if is_named_like_a_job_operator(operator) or _matches(operator, key, patterns.job) else "other"
    )


def _key(row: Any, run_id: str) -> Key:
    index = row["map_index"]
    return Key(row["dag_id"], run_id, row["task_id"], -1 if index is None else index, row["try_number"] or 0)


def _time(text: str | None) -> float | None:
    return datetime.fromisoformat(text).timestamp() if text else None
