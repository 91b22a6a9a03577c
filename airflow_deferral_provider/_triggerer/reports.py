"""
A trigger's log lines, and its record of the last answer.

Both cost the Airflow 3 triggerer's supervisor time that events need. So each has a budget that all triggers
share, and waits for its turn in a task of its own, where it holds up no event.

Events themselves are held to 400 a second, because a flood can deadlock the triggerer and its supervisor.
"""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from airflow_deferral_provider._airflow.sdk import Logged
from airflow_deferral_provider._airflow.triggerer import host_name
from airflow_deferral_provider._checks.rates import RateLimit, turn_to_write
from airflow_deferral_provider._checks.threads import asking_airflow
from airflow_deferral_provider._contract import reporting
from airflow_deferral_provider._contract.records import Notice
from airflow_deferral_provider._contract.status import Status
from airflow_deferral_provider._status import store
from airflow_deferral_provider._triggerer.owner import Owner

LINES_PER_SECOND = 100.0
#: One takes the supervisor about 25 ms.
RECORDS_PER_SECOND = 10.0
#: Of one wait's lines that have had no turn yet, the oldest are dropped.
_MAX_UNWRITTEN = 16


class _Budget(NamedTuple):
    lines: RateLimit
    records: RateLimit
    #: Held for one record at a time, so that a slow database makes them fewer.
    recording: asyncio.Lock


_budgets: WeakKeyDictionary[asyncio.AbstractEventLoop, _Budget] = WeakKeyDictionary()


def _budget() -> _Budget:
    if (loop := asyncio.get_running_loop()) not in _budgets:
        _budgets[loop] = _Budget(RateLimit(LINES_PER_SECOND), RateLimit(RECORDS_PER_SECOND), asyncio.Lock())
    return _budgets[loop]


class Reports:
    """Those of one trigger. It is made only once there is something to report."""

    def __init__(self, trigger: Owner) -> None:
        self._trigger = trigger
        self._began = time.monotonic()
        self._lines: deque[Notice] = deque(maxlen=_MAX_UNWRITTEN)
        #: The latest change, until it has had its turn.
        self._update: Status | None = None
        self._line: Notice | None = None
        self._line_is_due = False
        self._changes = 0
        self._logging: asyncio.Task[None] | None = None
        self._recording: asyncio.Task[None] | None = None

    def log(self, notices: Iterable[Notice]) -> None:
        self._lines.extend(notices)
        if (self._lines or self._line_is_due) and (self._logging is None or self._logging.done()):
            self._logging = asyncio.create_task(self._write_lines())

    def change(self, update: Status, line: Notice | None) -> None:
        self._update, self._line = update, line or self._line
        if self._recording is None or self._recording.done():
            self._recording = asyncio.create_task(self._report_changes())

    async def flush(self) -> None:
        """
        Call this after ``close()``, just before the event is sent.

        It writes the pending warnings, and drops a pending change, which the event makes out of date.
        """
        await write(self._lines, self._trigger)

    def close(self) -> None:
        for task in filter(None, (self._logging, self._recording)):
            task.cancel()

    async def _write_lines(self) -> None:
        while self._lines or self._line_is_due:
            await _budget().lines.turn()
            if self._lines:
                _write(self._lines.popleft(), self._trigger)
            elif line := self._line:
                self._line, self._line_is_due = None, False
                _write(line, self._trigger)

    async def _report_changes(self) -> None:
        while self._update:
            await asyncio.sleep(reporting.next_turn(self._began, self._changes) - time.monotonic())
            self._changes += 1
            self._log_the_change()
            async with (budget := _budget()).recording:
                await budget.records.turn()
                self._log_the_change()
                update, self._update = self._update, None
                await self._record(update)

    def _log_the_change(self) -> None:
        self._line_is_due = self._line is not None
        self.log([])

    async def _record(self, update: Status) -> None:
        if update.id and self._trigger.task_instance:  # a worker of 0.1.0 kept no record to bring up to date
            await asking_airflow(self._write_record, update)

    def _write_record(self, update: Status) -> None:
        ti = self._trigger.task_instance
        update = update._replace(try_number=ti.try_number, host=host_name(), written_at=time.time())
        store.write(ti, store.UPDATE_KEY, update, self._trigger)


async def write(notices: Iterable[Notice], owner: Logged) -> None:
    for notice in notices:
        await turn_to_write()
        _write(notice, owner)


def _write(notice: Notice, owner: Logged) -> None:
    getattr(owner.log, notice.level)("%s", notice.text)
