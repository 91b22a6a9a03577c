"""
A trigger's log lines, and its record of the last answer.

Both cost the Airflow 3 triggerer's supervisor time that events need. So each has a budget that all triggers
share, and waits for its turn in a task of its own, where it holds up no event.
"""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from airflow_deferral_provider._airflow import xcoms
from airflow_deferral_provider._contract import status, telling
from airflow_deferral_provider._contract.records import Notice
from airflow_deferral_provider._contract.status import Update
from airflow_deferral_provider._runtime.rates import RateLimit, turn_to_write
from airflow_deferral_provider._runtime.threads import Threads

LINES_PER_SECOND = 100.0
#: One takes the supervisor about 25 ms.
RECORDS_PER_SECOND = 10.0
#: Of one wait's lines that have had no turn yet, the oldest are dropped.
_MAX_UNWRITTEN = 16

#: Where a stored condition says what its worker had last told. No source sees it.
TOLD_KEY = "deferral_told"


def told_by_worker(written_at: float, answer: str | None) -> str:
    return f"{written_at!r} {'' if answer is None else telling.digests_of(answer)}"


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

    def __init__(self, trigger: Any) -> None:
        self._trigger = trigger
        self._began = time.monotonic()
        self._lines: deque[Notice] = deque(maxlen=_MAX_UNWRITTEN)
        #: The latest change, until it has had its turn.
        self._update: Update | None = None
        self._line: Notice | None = None
        self._line_is_due = False
        self._changes_told = 0
        self._logging: asyncio.Task[None] | None = None
        self._recording: asyncio.Task[None] | None = None

    def log(self, notices: Iterable[Notice]) -> None:
        self._lines.extend(notices)
        if (self._lines or self._line_is_due) and (self._logging is None or self._logging.done()):
            self._logging = asyncio.create_task(self._write_lines())

    def change(self, update: Update, line: Notice | None) -> None:
        self._update, self._line = update, line or self._line
        if self._recording is None or self._recording.done():
            self._recording = asyncio.create_task(self._tell_changes())

    async def flush(self) -> None:
        """Once it is closed, before an event. Warnings go at the pace of events; a change is outdated."""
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

    async def _tell_changes(self) -> None:
        while self._update:
            await asyncio.sleep(telling.next_turn(self._began, self._changes_told) - time.monotonic())
            self._changes_told += 1
            self._log_the_change()
            async with (budget := _budget()).recording:
                await budget.records.turn()
                self._log_the_change()
                update, self._update = self._update, None
                await self._record(update)

    def _log_the_change(self) -> None:
        self._line_is_due = self._line is not None
        self.log([])

    async def _record(self, update: Update) -> None:
        if update.follows and (ti := self._trigger.task_instance):
            thread = Threads()
            call = await thread.start(
                record, [ti, status.UPDATE_KEY, update, self._trigger], asks_airflow=True
            )
            call.add_done_callback(lambda _: thread.shutdown())
            await asyncio.wait([call])  # which, if it is cancelled, leaves the call alone


def record(ti: Any, key: str, what: status.Status | Update, owner: Any) -> None:
    """No wait depends on it."""
    try:
        xcoms.write(ti, key, status.dump(what))
    except Exception as error:
        owner.log.info("The list of waits could not be brought up to date: %s", type(error).__name__)


async def write(notices: Iterable[Notice], owner: Any) -> None:
    for notice in notices:
        await turn_to_write()
        _write(notice, owner)


def _write(notice: Notice, owner: Any) -> None:
    getattr(owner.log, notice.level)("%s", notice.text)
