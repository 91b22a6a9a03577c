"""A worker's part of the list of waits."""

from __future__ import annotations

import json
import uuid

from airflow_deferral_provider._contract import worker
from airflow_deferral_provider._contract.answer import Fault
from airflow_deferral_provider._contract.records import Stay, Trouble
from airflow_deferral_provider._contract.status import Status
from airflow_deferral_provider._worker.check import Try
from airflow_deferral_provider._worker.deployment import deployment


class StatusWriter:
    """Writes the record of one run, unless that run has written the same."""

    def __init__(self, current: Try) -> None:
        self._current = current
        self._last: Status | None = None
        #: That of the last record.
        self.id: str | None = None

    def waiting(self, fault: Fault | None, trouble: Trouble | None, stay: Stay | None) -> None:
        """``stay`` is why the last poke keeps the task in its slot."""
        status = self._status()._replace(mode="poke") if stay else self._status()
        if stay := stay or self._current.rules.stay:
            status = status._replace(stays=stay.reason, cure=stay.cure)
        self._write(status._replace(cause=trouble.cause, cure=trouble.cure) if trouble else status, fault)

    def ended(self) -> None:
        """A task that has never waited needs no record."""
        if self._last or self._current.state.deferred_at:
            self._write(self._status()._replace(ended_at=self._current.now()), None)

    def _status(self) -> Status:
        rules, state = self._current.rules, self._current.state
        return Status(
            try_number=getattr(self._current.ti, "try_number", None),
            awaited=rules.awaited,
            mode=rules.mode,
            started_at=state.started_at,
            deadline=min(state.deadline, worker.execution_deadline(rules, state)),
            late_at=worker.late_at(rules, state),
            answer=state.answer,
            answered_at=state.answered_at,
            outage_since=state.outage_since,
            upstream=json.dumps(rules.upstream, separators=(",", ":")) if rules.upstream else None,
        )

    def _write(self, status: Status, fault: Fault | None) -> None:
        """An error that is only worded otherwise than the last one is no change."""
        if status != self._last and (ti := self._current.ti):
            self._last, self.id = status, uuid.uuid4().hex[:8]
            record = status._replace(id=self.id, error=fault and fault.message)
            deployment.get().write_status(ti, record, self._current.check.task)
