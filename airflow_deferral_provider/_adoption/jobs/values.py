"""Gives the process that resumes a job's task the values that the first process had."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Any

from airflow_deferral_provider._airflow import sensors
from airflow_deferral_provider._contract import stays
from airflow_deferral_provider._contract.records import Stay
from airflow_deferral_provider._traces import pins
from airflow_deferral_provider._traces.marks import texts_in
from airflow_deferral_provider._traces.pins import Pins
from airflow_deferral_provider._traces.snapshot import ENVIRONMENT, SENSOR, Place, Snapshot, spelled

_TOO_MUCH = Stay("its code can reach more values than can be compared", "Load large tables in execute().")


class Values:
    """Make it once the templates are rendered, and before Airflow calls any hook."""

    def __init__(self, task: Any, context: Any) -> None:
        self._task, self._context = task, sensors.UsersPart(context, task)
        self.execute_began_at = time.time()
        self._parsed = self._after_hooks = self._at_the_call = self._snapshot()
        self.before_execute: Pins = []

    def note_what_the_hooks_set(self) -> None:
        """In the first run. No resume runs them, so that has to be kept."""
        self.execute_began_at, self._after_hooks = time.time(), self._snapshot()

    def pin_before_the_job_starts(self, has_code_after_the_call: bool) -> Stay | None:
        self._at_the_call = self._snapshot()
        if not (self._parsed and self._after_hooks and self._at_the_call):
            return _TOO_MUCH
        # Airflow shows rendered templates anyway, so they need no key.
        rendered = _texts(self._parsed, ((SENSOR, name) for name in self._task.template_fields))
        pinner = pins.Pinner(self._parsed, self._dag_file, rendered)
        try:
            by_hooks = pinner.changes(self._after_hooks)
            if has_code_after_the_call:  # the repeat makes objects again, but may give a text another value
                pins.Pinner(self._after_hooks, self._dag_file).changes(self._at_the_call, texts_in)
        except pins.Unstorable as error:
            return stays.unstorable(spelled([error.place]))
        clients = self._after_hooks.clients_made_since(self._parsed)
        if made_once := [place for place in clients if not self._is_cached(place[1])]:
            return stays.unstorable(spelled(made_once))
        places = [place for place in self._parsed.marks if place[0] != ENVIRONMENT]
        self.before_execute = [*pinner.of_the_parse(places), *by_hooks]
        return None

    def pin_at_the_deferral(self) -> tuple[Pins, list[str]]:
        """What has changed since the hooks, and the official code's attributes that cannot be kept."""
        now = self._snapshot()
        if not (now and self._after_hooks and self._at_the_call):
            return [], []
        by_official_code = now.changed_since(self._at_the_call)
        ids = _texts(now, by_official_code) - _texts(self._at_the_call, by_official_code)
        kept = pins.Pinner(now, self._dag_file, ids).of_the_parse(now.changed_since(self._after_hooks))
        lost = {*by_official_code, *now.clients_made_since(self._at_the_call)} - {
            tuple(each[:2]) for each in kept
        }
        return kept, sorted(name for owner, name in lost if owner == SENSOR and not self._is_cached(name))

    def restore(self, stored: Pins) -> None:
        if (now := self._snapshot()) and (unreadable := pins.restore(now, stored)):
            self._task.log.warning("%s. %s", *stays.other_key(spelled(unreadable)))

    def _snapshot(self) -> Snapshot | None:
        try:
            return Snapshot(self._task, self._context)
        except Exception:  # an object of the user's can do anything when it is looked at
            return None

    def _is_cached(self, attribute: str) -> bool:
        return sensors.is_cached_property(type(self._task), attribute)

    @property
    def _dag_file(self) -> str:
        return str(self._task.dag.fileloc) if self._task.has_dag() else ""


def _texts(snapshot: Snapshot, places: Iterable[Place]) -> set[str]:
    return set[str]().union(*(texts_in(snapshot.at(place)) for place in places))
