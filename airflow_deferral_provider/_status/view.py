"""The list of waits as one reader may see it, for one request."""

from __future__ import annotations

import statistics
import time
from collections.abc import Mapping
from typing import Any

from airflow.utils.session import create_session

from airflow_deferral_provider._airflow import dag_runs
from airflow_deferral_provider._contract import troubles
from airflow_deferral_provider._contract.records import Trouble
from airflow_deferral_provider._status import rows
from airflow_deferral_provider._status.chains import Chains
from airflow_deferral_provider._status.index import Flagged, Query, Reader
from airflow_deferral_provider._status.listing import Listing
from airflow_deferral_provider._status.rows import Row
from airflow_deferral_provider._status.wait import Wait


class View:
    """
    It is valid until the listing is refreshed, or another view is made of it.

    :param rights: the DAGs that the reader may see, and for each whether its XComs may be seen too.
    """

    def __init__(self, listing: Listing, rights: Mapping[str, bool], now: float | None = None) -> None:
        self.now = now or time.time()
        self._listing, self._index, self._rights = listing, listing.index, rights
        self._names = {dag_id: dag.display_name for dag_id, dag in listing.deployment.dags.items()}
        self._chains = Chains(listing.following, rights)
        roots = ((text, self._chains.root(text)) for text in listing.upstreams)
        named = [(text, rows.subject_of(root), root) for text, root in roots if root and root.dag_id]
        self._roots = {subject: root for _, subject, root in named}
        self._index.read_as(
            Reader(
                self.now,
                listing.live.keys(),
                ((dag_id, self._names.get(dag_id), details) for dag_id, details in rights.items()),
                (
                    (text, subject, rows.name_of_step(root), root.kind == "circle")
                    for text, subject, root in named
                ),
            )
        )

    def summary(self, dag_id: str | None) -> dict[str, int]:
        return self._index.counts(Query(dag_id)) | {"triggerers": len(self._listing.live)}

    def total(self, query: Query) -> int:
        return self._index.counts(query)["waiting"]

    def rows(self, query: Query) -> list[Row]:
        return self._explained(self._index.waits(query))

    def groups_as_json(self, query: Query) -> tuple[int, list[dict[str, Any]]]:
        """With how many there are. A group is shown by the wait at its root, if it has one."""
        total, groups = self._index.groups(query)
        roots = [self._roots[each.subject] if each.counts["blocked"] else None for each in groups]
        firsts = [
            self._index.one(root.wait[:4]) if root and root.wait else group.first
            for group, root in zip(groups, roots, strict=True)
        ]
        return total, [
            {
                **group._asdict(),
                "first": first.as_json(self.now),
                "root": rows.steps_as_json((root,), self.now)[0] if root else None,
            }
            for group, root, first in zip(groups, roots, self._explained(firsts), strict=True)
        ]

    def _explained(self, found: list[Flagged]) -> list[Row]:
        waits = [wait if self._rights[wait.dag_id] else wait.without_details() for wait, _ in found]
        chains = {each: tuple(self._chains.chain(each)) for each in {wait.upstream for wait in waits}}
        return [
            Row(
                wait,
                flags,
                None if self._names.get(wait.dag_id) == wait.dag_id else self._names.get(wait.dag_id),
                self._trouble(wait, flags),
                self._held_by(wait),
                chains[wait.upstream],
                usual_end,
            )
            for wait, (_, flags), usual_end in zip(waits, found, _usual_ends(waits), strict=True)
        ]

    def _trouble(self, wait: Wait, flags: frozenset[str]) -> Trouble | None:
        if "circular" in flags:
            return troubles.CIRCLE
        if "unwatched" in flags:
            return troubles.UNCLAIMED if self._listing.live else troubles.NO_HEARTBEAT
        return Trouble("", wait.cause, wait.cure or "") if wait.cause else None

    def _held_by(self, wait: Wait) -> str | None:
        deployment = self._listing.deployment
        if wait.state not in ("queued", "running") and deployment.is_paused(wait.dag_id):
            return "paused"
        return "pool_full" if wait.state == "scheduled" and wait.pool in deployment.full_pools else None


def _usual_ends(waits: list[Wait]) -> list[float | None]:
    """When each would end if it took as long, from the start of its run, as its task usually does."""
    tasks: dict[str, set[str]] = {}
    for wait in waits:
        tasks.setdefault(wait.dag_id, set()).add(wait.task_id)
    with create_session() as session:
        starts = dag_runs.starts_of(session, {(wait.dag_id, wait.run_id) for wait in waits})
        usual = {
            (dag_id, task_id): statistics.median(seconds)
            for dag_id, task_ids in tasks.items()
            for task_id, seconds in dag_runs.times_to_success(session, dag_id, task_ids).items()
        }
    pairs = ((starts.get((wait.dag_id, wait.run_id)), usual.get(wait[:2])) for wait in waits)
    return [None if start is None or seconds is None else start + seconds for start, seconds in pairs]
