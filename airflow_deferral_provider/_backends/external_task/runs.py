"""
One check of a DAG's runs on some dates, in as few calls as will do. Everything here blocks.

Airflow 3 gives the name ``load_0`` to the first instance of a mapped task ``load``. Another task may have
that name too, so the two are never asked for in one call.

A trigger on Airflow 3 can count runs but cannot list them. It finds a run's state by counting runs in each
state, beginning with the last state that it knew. While a run is missing, it asks after that one first.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from airflow_deferral_provider._airflow.upstream import TaskStates, Upstream

#: In the order in which a run passes through them.
RUN_STATES = ("queued", "running", "success", "failed")
_END_OF_TIME = datetime(9000, 1, 1, tzinfo=UTC)


class LastCheck(NamedTuple):
    """What lets the next check do with fewer calls."""

    #: The state of all the runs, if all existed.
    usual_state: str | None = None
    first_missing: datetime | None = None
    is_the_only_one_missing: bool = False


class Runs:
    def __init__(self, upstream: Upstream, dates: Sequence[datetime], last: LastCheck) -> None:
        self._upstream = upstream
        self.dates = dates
        self.usual_state = last.usual_state
        self._tasks: dict[str, TaskStates] = {}
        self._groups: dict[str, TaskStates | Exception] = {}
        self._any_in: dict[str, bool] = {}
        is_still_missing = last.first_missing and not upstream.count_runs([last.first_missing])
        self._first_missing = last.first_missing if is_still_missing else None
        # Runs are counted before their tasks are read, or one that starts in between would seem to have none.
        self._count: int | None = None
        if is_still_missing and last.is_the_only_one_missing:
            self._count = len(dates) - 1
        elif not last.usual_state:
            self._count = upstream.count_runs(dates)

    def for_the_next_check(self) -> LastCheck:
        if self.are_all_there:
            return LastCheck(self.usual_state or "running")
        if self.are_none_there:
            return LastCheck()  # counting them finds that out as cheaply
        return LastCheck(None, self._first_missing, self._count == len(self.dates) - 1)

    @property
    def count(self) -> int:
        """How many of the runs exist."""
        if self._count is None:
            self._count = self._upstream.count_runs(self.dates)
        return self._count

    @property
    def are_all_there(self) -> bool:
        return self._count == len(self.dates)

    @property
    def are_none_there(self) -> bool:
        return self._count == 0

    @property
    def are_some_missing(self) -> bool:
        """False if they have not been counted."""
        return self._count is not None and self._count < len(self.dates)

    @property
    def first_missing(self) -> datetime | None:
        if self.count == len(self.dates):
            return None
        dates = self.dates
        while self._first_missing is None and self.count and len(dates) > 1:
            earlier, later = dates[: len(dates) // 2], dates[len(dates) // 2 :]
            dates = earlier if self._upstream.count_runs(earlier) < len(earlier) else later
        self._first_missing = self._first_missing or dates[0]
        return self._first_missing

    def has_any_in(self, state: str) -> bool:
        if state not in self._any_in:
            self._any_in[state] = bool(self.count and self._upstream.count_runs(self.dates, state))
        return self._any_in[state]

    @cached_property
    def tally(self) -> dict[str, int]:
        """How many runs are in each state. Airflow 3 only counts them, so the likeliest state comes first."""
        tally: dict[str, int] = {}
        for state in sorted(RUN_STATES, key=lambda state: state != self.usual_state):
            if sum(tally.values()) >= (len(self.dates) if self._count is None else self._count):
                break
            if count := self._upstream.count_runs(self.dates, state):
                tally[state], self.usual_state = count, state
        self._have_seen(sum(tally.values()))
        return tally

    def read_tasks(self, task_ids: Collection[str]) -> None:
        """Make ``instances_of`` ready for these."""
        for names in _without_clashes(set(task_ids) - set(self._tasks)):
            self._tasks |= {name: {} for name in names}
            runs = {} if self.are_none_there else self._upstream.task_states(self.dates, names)
            self._have_seen(len(runs))
            for run_id, states in runs.items():
                for key, state in states.items():
                    self._tasks[key if key in names else _stem(key)].setdefault(run_id, {})[key] = state

    def instances_of(self, task_id: str) -> TaskStates:
        return self._tasks[task_id]

    def instances_of_all(self, task_ids: Collection[str]) -> TaskStates:
        """A mapped instance is called ``name[0]`` where one of the tasks is called ``name_0``."""
        runs: TaskStates = {}
        for task_id in task_ids:
            for run_id, states in self._tasks[task_id].items():
                for key, state in states.items():
                    is_taken = key != task_id and key in task_ids and self._tasks[key]
                    name = f"{task_id}[{key.rpartition('_')[2]}]" if is_taken else key
                    runs.setdefault(run_id, {})[name] = state
        return runs

    def group(self, group_id: str) -> TaskStates:
        if group_id not in self._groups:
            try:
                self._groups[group_id] = self._read_group(group_id)
            except Exception as error:
                self._groups[group_id] = error
        if isinstance(found := self._groups[group_id], Exception):
            raise found
        return found

    def _read_group(self, group_id: str) -> TaskStates:
        runs = self._upstream.group_states(self.dates, group_id)
        self._have_seen(len(runs))
        keys = {key for states in runs.values() for key in states}
        maybe_mapped = {key.removesuffix("_0") for key in keys if key.endswith("_0")}
        if maybe_mapped and self._upstream.count_group(self.dates, group_id) > sum(map(len, runs.values())):
            # A task has hidden a mapped instance of the same name.
            self.read_tasks(keys | maybe_mapped)
            return self.instances_of_all(keys | maybe_mapped)
        return runs

    def _have_seen(self, runs: int) -> None:
        if runs == len(self.dates):
            self._count = runs

    # On a worker only.

    def states_by_id(self) -> dict[str, str]:
        return self._upstream.run_states(self.dates, next(iter(self.tally)) if len(self.tally) == 1 else None)

    def nearest(self, date: datetime) -> datetime | None:
        """The logical date of the run that is closest to one that does not exist."""
        earlier = self._upstream.date_before(date)
        later = self._upstream.date_before(date + (date - earlier) if earlier else _END_OF_TIME)
        if later is None or later <= date:
            return earlier
        # Airflow only looks back. No run lies between the date and ``clear``, and halving closes the rest.
        clear = date
        while (sooner := self._upstream.date_before(later)) and sooner > date:
            middle = clear + (sooner - clear) / 2
            found = self._upstream.date_before(middle)
            later, clear = (found, clear) if found and found > date else (sooner, middle)
        return later


def is_instance_name(key: str) -> bool:
    return _stem(key) != key


def _stem(key: str) -> str:
    return re.sub(r"_\d+$", "", key)


def _without_clashes(names: set[str]) -> Iterator[set[str]]:
    """Splits task ids so that no call asks for both ``load``, which may be mapped, and ``load_0``."""
    while names:
        safe = {name for name in names if not (is_instance_name(name) and _stem(name) in names)}
        yield safe
        names = names - safe
