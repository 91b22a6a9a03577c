"""An asset watcher's loop: announces what is new, and keeps a cursor of what it has announced."""

from __future__ import annotations

import asyncio
import itertools
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from airflow_deferral_provider._airflow.assets import StateStore
from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider._airflow.sdk import Logged
from airflow_deferral_provider._backends.arrivals import ListsArrivals, Pick
from airflow_deferral_provider._checks.rates import turn_to_write
from airflow_deferral_provider._checks.secrets import scrub
from airflow_deferral_provider._checks.threads import off_the_loop
from airflow_deferral_provider._contract import events, pace
from airflow_deferral_provider._contract.answer import Fault
from airflow_deferral_provider._contract.cursor import Arrival, Cursor
from airflow_deferral_provider._contract.file_cursor import FileCursor
from airflow_deferral_provider._contract.records import Notice
from airflow_deferral_provider._triggerer.reports import write
from airflow_deferral_provider._triggerer.scheduler import Scheduler, Subscription
from airflow_deferral_provider._triggerer.shared_source import SharedSource, client_key
from airflow_deferral_provider.sources import Answer, Condition, Source

#: The most arrivals that one check returns. A longer backlog is worked off page by page, oldest first.
PAGE = 10_000
#: A page of large payloads has fewer arrivals, but at least this many.
SMALL_PAGE = 1000
#: The triggerer passes events on once a second, and stores them before it serves a later request.
SAVE_DELAY = 2.0
#: A large cursor is saved less often, so that about this many of its entries are written a second.
SAVE_RATE = 5000
RESTART_DELAY = 30.0


_WATCHER_IDS = itertools.count()


class _SharedLister(SharedSource):
    """The client that the asset watchers of one connection share. Each condition names its ``"watcher"``."""

    def __init__(self, source: type[Source], condition: Condition) -> None:
        super().__init__(source, condition)
        self.picks: dict[int, Pick] = {}
        self._ask = self._list_arrivals

    async def _list_arrivals(
        self, source: Source, conditions: Sequence[Condition]
    ) -> Sequence[Answer | Exception]:
        assert isinstance(source, ListsArrivals)
        # A watcher may have left since its check fell due.
        picks = [self.picks.get(each["watcher"], lambda item: None) for each in conditions]
        return await source.list_arrivals(conditions, picks)


@contextmanager
def _listing(
    source: type[Source], condition: Condition, pick: Pick, interval: float
) -> Iterator[Subscription[Answer | Fault]]:
    scheduler, watcher = Scheduler.current(), next(_WATCHER_IDS)
    key = client_key(source, condition, None), "lists"
    make = partial(_SharedLister, source, condition)
    with scheduler.watch(key, make, {**condition, "watcher": watcher}, interval) as subscription:
        picks = cast(_SharedLister, scheduler.groups[key].backend).picks
        picks[watcher] = pick
        try:
            yield subscription
        finally:
            del picks[watcher]


@dataclass
class AssetWatcher:
    trigger: Logged
    source: type[Source]
    poke_interval: float
    condition: Callable[[], Condition]
    cursor_key: str
    new_cursor: Callable[[], Cursor | FileCursor]
    #: Reads one item of the source's answer.
    as_arrival: Callable[[Any], Arrival]

    _outage_since: float | None = None
    _last_note = ""
    _has_unsaved_events = False
    #: On the monotonic clock, the earliest time for the next save.
    _save_at = 0.0

    async def payloads(self) -> AsyncIterator[Any]:
        # Airflow restarts a watcher that ends at once, with no pause, so this one never does.
        cursor = None
        while True:
            try:
                cursor = cursor or await self._load_cursor()
                async for arrival in self._follow(cursor):
                    await turn_to_write()
                    yield events.arrival(arrival.payload, masked)
            except Exception as error:
                message = scrub(f"{type(error).__name__}: {error}", None)
                self.trigger.log.warning(
                    "The watcher failed, and will go on in %g s: %s", RESTART_DELAY, message
                )
                await asyncio.sleep(RESTART_DELAY)

    async def _follow(self, cursor: Cursor | FileCursor) -> AsyncIterator[Arrival]:
        """Announce arrivals until the cursor has moved so far as to call for another condition."""
        rules, is_first = cursor.rules, cursor.is_first
        limit = sys.maxsize if is_first else PAGE  # the first check keeps no payloads
        condition = {**self.condition(), **rules, "limit": limit}
        with _listing(
            self.source, condition, lambda item: cursor.pick(self.as_arrival(item)), self.poke_interval
        ) as wait:
            wait.only_latest = True  # whatever has not been announced is in the next answer too
            has_asked = False
            while (cursor.rules, cursor.is_first) == (rules, is_first):
                if not has_asked and time.time() >= cursor.check_again_at:
                    has_asked = True
                    wait.ask_again()
                to_save = self._save_at - time.monotonic() if cursor.has_changed else 3600
                to_check = 3600 if has_asked else cursor.check_again_at - time.time()
                if answer := await self._note(await wait.change(timeout=max(min(to_save, to_check), 0))):
                    has_asked = False
                    new = await off_the_loop(cursor.take, answer.value, answer.details, time.time())
                    if len(new) >= min(limit, SMALL_PAGE):
                        wait.ask_again()
                    for arrival in new:
                        self._has_unsaved_events = True
                        yield arrival
                if cursor.has_changed and time.monotonic() >= self._save_at:
                    await self._save_cursor(cursor)

    async def _note(self, outcome: Answer | Fault | None) -> Answer | None:
        """Log what has changed for the worse or the better, and pass an answer on."""
        if outcome is None:
            return None
        fault = outcome if isinstance(outcome, Fault) else None
        self._outage_since, notices = pace.track_outage(self._outage_since, fault, time.time())
        answer = None if isinstance(outcome, Fault) else outcome
        if answer and answer.note != self._last_note:
            self._last_note = answer.note
            if answer.note:
                notices.append(Notice("warning", f"The watcher goes on, but {scrub(answer.note, None)}."))
        await write(notices, self.trigger)
        return answer

    async def _load_cursor(self) -> Cursor | FileCursor:
        cursor = self.new_cursor()
        stored = [await store.get(self.cursor_key) for store in StateStore.all_of(self.trigger)]
        if any(stored):
            await off_the_loop(cursor.restore, max(filter(None, stored), key=_age_order))
        return cursor

    async def _save_cursor(self, cursor: Cursor | FileCursor) -> None:
        stores = StateStore.all_of(self.trigger)
        if self._has_unsaved_events:  # saved before they are stored, a crash would lose them
            await stores[0].get(f"{self.cursor_key}.unused")  # returns once the triggerer has caught up
            await asyncio.sleep(SAVE_DELAY)
        stored = await off_the_loop(cursor.dump) | {"saved_at": time.time()}
        for store in stores:
            await store.set(self.cursor_key, stored)
        cursor.has_changed = self._has_unsaved_events = False
        self._save_at = time.monotonic() + cursor.size / SAVE_RATE


def _age_order(stored: dict[str, Any]) -> tuple[float, ...]:
    """Each asset of a shared watcher has a copy, and some may be older. Up to 0.2.0 they had no date."""
    return stored.get("saved_at", 0), stored.get("floor", 0), len(stored.get("seen") or ())
