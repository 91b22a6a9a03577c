"""What the states of another DAG mean for one condition, and how to say it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from airflow_deferral_provider._airflow.upstream import TaskStates
from airflow_deferral_provider._backends.conditions import ExternalTaskCondition
from airflow_deferral_provider._backends.external_task.runs import Runs, is_instance_name
from airflow_deferral_provider.sources import spell_time

_ENDINGS: tuple[Literal["allowed", "skipped", "failed"], ...] = ("allowed", "skipped", "failed")
_MOST_NAMED = 3
_WORDS = {
    None: "has not started",
    "success": "has succeeded",
    "failed": "has failed",
    "upstream_failed": "cannot run, as a task before it has failed",
}


class Verdict(NamedTuple):
    #: The list of states that has ended the wait, or why it goes on.
    kind: Literal["failed", "skipped", "allowed", "no_run", "no_task", "pending"]
    note: str
    #: Empty for a wait on whole runs.
    instances: TaskStates = {}  # noqa: RUF012


def on(runs: Runs, condition: ExternalTaskCondition, on_worker: bool) -> Verdict:
    # A worker reads on, because Airflow 3 refuses an unknown group even before there is a run.
    if runs.are_none_there and not on_worker and (no_run := _no_run(runs, condition)):
        return no_run
    if names := condition["task_ids"]:
        parts = {f"task {name}": runs.instances_of(name) for name in names}
        return _on_instances(runs, condition, runs.instances_of_all(names), parts)
    if group := condition["group_id"]:
        return _on_instances(
            runs, condition, runs.group(group), {f"task in the group {group}": runs.group(group)}
        )
    return _on_runs(runs, condition)


def counts_that_may_end_it(found: Verdict, runs: Runs, condition: ExternalTaskCondition) -> str | None:
    """For the official sensor, whose rule differs by version. Its verdict can change only when these do."""
    names, group = condition["task_ids"], condition["group_id"]
    if not (names or group):
        return repr(sorted(runs.tally.items())) if found.kind in _ENDINGS else None
    if runs.are_none_there:
        return None
    instances = runs.instances_of_all(names) if names else runs.group(str(group))
    states = [state for run in instances.values() for state in run.values()]
    counts = {kind: sum(state in condition[kind] for state in states) for kind in _ENDINGS}
    wanted = len(names) * len(runs.dates) if names else len(states)
    may_end = found.kind in _ENDINGS or counts["allowed"] == wanted > 0
    return repr([*counts.values(), len(states)]) if may_end else None


def allowed_so_far(runs: Runs, condition: ExternalTaskCondition) -> dict[str, Any]:
    """The part of the sensor's result that is in an allowed state. Only a worker can ask for that."""
    names, group, allowed = condition["task_ids"], condition["group_id"], condition["allowed"]
    if not (names or group):
        states = runs.states_by_id() if runs.tally.keys() & allowed else {}
        return {run_id: state for run_id, state in states.items() if state in allowed}
    instances = runs.instances_of_all(names) if names else runs.group(str(group))
    done = {
        run_id: {name: state for name, state in run.items() if state in allowed}
        for run_id, run in instances.items()
    }
    return {run_id: run for run_id, run in done.items() if run}


def _on_runs(runs: Runs, condition: ExternalTaskCondition) -> Verdict:
    # While a run is missing, only a state that ends the wait matters, and each state takes calls of its own.
    endings = [*condition["failed"], *condition["skipped"]]
    if (
        runs.are_some_missing
        and not any(map(runs.has_any_in, endings))
        and (no_run := _no_run(runs, condition))
    ):
        return no_run
    tally, dag_id = runs.tally, condition["dag_id"]
    if len(runs.dates) == 1:
        note = " and ".join(f"{dag_id} {_is(state)}" for state in tally) or f"{dag_id} is being cleared"
    else:
        note = f"of the runs of {dag_id}, " + ", ".join(f"{n} {state}" for state, n in sorted(tally.items()))
    for kind in ("failed", "skipped"):
        if not tally.keys().isdisjoint(condition[kind]):
            return Verdict(kind, note)
    if sum(tally.get(state, 0) for state in condition["allowed"]) == len(runs.dates):
        return Verdict("allowed", note)
    return _no_run(runs, condition) or Verdict("pending", note)


def _on_instances(
    runs: Runs, condition: ExternalTaskCondition, instances: TaskStates, parts: dict[str, TaskStates]
) -> Verdict:
    """:param parts: by its description, each thing that every run must have."""
    if "removed" not in (*condition["allowed"], *condition["skipped"], *condition["failed"]):
        instances = {run_id: _without_leftovers(states) for run_id, states in instances.items()}
    is_one_run = len(runs.dates) == 1
    for kind in ("failed", "skipped"):
        if note := _listed(_describe(instances, condition[kind], True, is_one_run)):
            return Verdict(kind, note, instances)
    for what, found in parts.items():
        if len(found) < len(runs.dates):
            note = f"{'the' if is_one_run else 'a'} run of {condition['dag_id']} has no {what}"
            return _no_run(runs, condition) or Verdict("pending" if found else "no_task", note)
    if note := _listed(_describe(instances, condition["allowed"], False, is_one_run)):
        return Verdict("pending", note)
    return Verdict("allowed", "", instances)


def _without_leftovers(states: dict[str, str | None]) -> dict[str, str | None]:
    """A mapped task that runs again with fewer items keeps its surplus instances, as "removed"."""
    kept = {key: state for key, state in states.items() if state != "removed" or not is_instance_name(key)}
    return kept or states


def _describe(
    instances: TaskStates, states: Collection[str | None], are_in: bool, is_one_run: bool
) -> Iterator[str]:
    for run_id, run in sorted(instances.items()):
        for name, state in sorted(run.items()):
            if (state in states) == are_in:
                yield f"{name} {_is(state)}" if is_one_run else f"{name} of {run_id} {_is(state)}"


def _listed(clauses: Iterator[str]) -> str:
    named = list(clauses)
    more = f"; and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
    return "; ".join(named[:_MOST_NAMED]) + more


def _is(state: str | None) -> str:
    return _WORDS.get(state) or f"is {str(state).replace('_', ' ')}"


def _no_run(runs: Runs, condition: ExternalTaskCondition) -> Verdict | None:
    if (date := runs.first_missing) is None:
        return None
    others = len(runs.dates) - runs.count - 1
    more = f", nor at {others} more of the {len(runs.dates)} dates" if others else ""
    return Verdict("no_run", f"no run of {condition['dag_id']} at {spell_time(date)}{more}")


def remark_on_no_run(runs: Runs, condition: ExternalTaskCondition) -> str:
    assert runs.first_missing
    if (nearest := runs.nearest(runs.first_missing)) is None:
        return "no other run with a logical date has started either"
    note = f"the nearest is at {spell_time(nearest)}"
    if not condition["relative_to"]:
        return note
    delta = datetime.fromisoformat(condition["relative_to"]) - nearest
    return f"{note}, which execution_delta={spell_delta(delta)} would match"


def spell_delta(delta: timedelta) -> str:
    """As one would write it in a DAG."""
    size = abs(timedelta(seconds=delta.total_seconds()))
    minutes, seconds = divmod(size.seconds, 60)
    parts = {"days": size.days, "hours": minutes // 60, "minutes": minutes % 60, "seconds": seconds}
    given = [f"{unit}={n}" for unit, n in (parts | {"microseconds": size.microseconds}).items() if n]
    return f"{'-' if delta < timedelta() else ''}timedelta({', '.join(given) or 0})"
