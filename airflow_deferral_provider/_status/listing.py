"""Keeps a copy of every wait up to date, so that many readers, again and again, cost little more than one."""

from __future__ import annotations

import time
from collections.abc import Collection
from functools import partial
from typing import Any

from sqlalchemy.orm import Session

from airflow_deferral_provider._airflow import dag_runs, waiting_tasks
from airflow_deferral_provider._airflow.waiting_tasks import Triggerer
from airflow_deferral_provider._contract import status
from airflow_deferral_provider._status import chains
from airflow_deferral_provider._status.blockers import Blockers, Deployment
from airflow_deferral_provider._status.index import Index
from airflow_deferral_provider._status.wait import XCOM_KEYS, wait_of

#: A change is read again for this long, since another machine's clock has dated it.
_CLOCK_SKEW = 10.0
#: If more runs than this are out of date, one query for everything is quicker.
_MAX_RUNS = 200
#: The copy is used for ten times as long as it took to refresh, and for no longer than this.
_MAX_AGE = 5.0


class Listing:
    """Only one thread may use it at a time."""

    def __init__(self) -> None:
        self.index = Index()
        self.live: dict[int | None, Triggerer] = {}
        self.deployment = Deployment({}, (), {}, lambda run: dag_runs.Structure({}), lambda run: ())
        self.following: dict[chains.Node, chains.Node] = {}
        self.upstreams: Collection[str] = ()
        #: Those that have waits, or that anything waits for.
        self.dag_ids: set[str] = set()
        self.read_at: float | None = None
        self._usable_until, self._is_expired = 0.0, False

    def refresh_if_old(self) -> None:
        if (began := time.monotonic()) < self._usable_until and not self._is_expired:
            return
        self._is_expired, now = False, time.time()
        with waiting_tasks.one_moment() as session:
            self.live = waiting_tasks.live_triggerers(session)
            runs = self._read_waits(session)
            self._follow_chains(session)
        self.dag_ids |= {dag_id for dag_id, _ in runs}
        self.read_at, ended = now, time.monotonic()
        self._usable_until = ended + min(10 * (ended - began), _MAX_AGE)

    def expire(self) -> None:
        """Any thread may call this, even during a refresh."""
        self._is_expired = True

    def _read_waits(self, session: Session) -> Collection[waiting_tasks.RunKey]:
        """Reads what has changed, and then each run that differs all the same. Returns all runs."""
        if self.read_at is not None:
            self.index.remove(waiting_tasks.left_since(session, since := self.read_at - _CLOCK_SKEW))
            self._put(session, changed_since=since)
        true, copied = waiting_tasks.census(session), self.index.census()
        outdated = {run for run in true.keys() | copied.keys() if true.get(run) != copied.get(run)}
        self.index.remove_runs(outdated)
        if runs := outdated & true.keys():
            self._put(session, runs=runs if len(runs) <= _MAX_RUNS else None)
        return true

    def _put(self, session: Session, **which: Any) -> None:
        self.index.put(wait_of(task, self.live) for task in waiting_tasks.read(session, XCOM_KEYS, **which))

    def _follow_chains(self, session: Session) -> None:
        parsed = {text: status.parse_upstream(text) for text in self.index.upstreams()}
        upstreams = {text: upstream for text, upstream in parsed.items() if upstream}
        dates = {(each.dag_id, date) for each in upstreams.values() for date in each.dates}
        self.deployment = Deployment(
            dag_runs.dags(session),
            dag_runs.full_pools(session),
            dag_runs.runs_at(session, dates),
            partial(dag_runs.structure, session),
            self.index.unlike_waits,
        )
        self.following, self.upstreams = chains.link(upstreams, Blockers(self.deployment)), [*upstreams]
        self.dag_ids = {each.dag_id for each in upstreams.values()}
