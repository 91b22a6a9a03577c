"""The triggerer's metrics. ``docs/guides/operations.md`` lists them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from airflow_deferral_provider._airflow.sdk import Stats
from airflow_deferral_provider._contract.answer import Answer, Fault
from airflow_deferral_provider._triggerer.scheduler import Load


class Metrics:
    """One group's counts, sent every few seconds and not for each check."""

    #: Gauges are sums over all groups and have no tag, since plain StatsD would drop it and mix them up.
    _loads: dict[Metrics, Load] = {}  # noqa: RUF012

    def __init__(self, source: str) -> None:
        self._tags = {"source": source}
        self._counts = Counter[str]()
        self._largest_batch = 0

    def count(self, outcomes: Sequence[Answer | Fault]) -> None:
        self._counts["batches"] += 1
        self._counts["checks"] += len(outcomes)
        self._largest_batch = max(self._largest_batch, len(outcomes))
        for outcome in outcomes:
            if isinstance(outcome, Fault):
                self.count_fault(outcome)

    def count_fault(self, fault: Fault) -> None:
        self._counts["errors.passing" if fault.passing else "errors.lasting"] += 1

    def send(self, load: Load) -> None:
        self._loads[self] = load
        Stats.gauge("deferral.waits", sum(each.waits for each in self._loads.values()))
        Stats.gauge("deferral.outages", sum(each.unanswered > 0 for each in self._loads.values()))
        if self._counts["batches"]:
            Stats.gauge("deferral.batch_size", self._largest_batch, tags=self._tags)
            Stats.timing("deferral.lateness", timedelta(seconds=load.lateness), tags=self._tags)
        for name, count in self._counts.items():
            Stats.incr(f"deferral.{name}", count, tags=self._tags)
        self._counts.clear()
        self._largest_batch = 0
        if not load.waits:
            del self._loads[self]
