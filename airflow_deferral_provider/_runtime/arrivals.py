"""An asset watcher's loop: announces what is new, and keeps a cursor of what it has announced."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

from airflow_deferral_provider._airflow.assets import StateStore
from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider._contract import events, pace
from airflow_deferral_provider._contract.answer import Fault
from airflow_deferral_provider._contract.cursor import Arrival, Cursor
from airflow_deferral_provider._runtime.rates import turn_to_write
from airflow_deferral_provider._runtime.secrets import scrub
from airflow_deferral_provider._runtime.threads import off_the_loop
from airflow_deferral_provider._runtime.trigger import watch, write
from airflow_deferral_provider.sources import Condition

#: The most that may lie within ``lookback``.
MAX_WINDOW = 20_000
#: The triggerer passes events on once a second, and stores them before it serves a later request.
SAVE_DELAY = 2.0
RESTART_DELAY = 30.0


@dataclass
class Arrivals:
    #: The ``ArrivalTrigger``.
    trigger: Any
    condition: Callable[[], Condition]
    cursor_key: str
    #: Reads one item of the source's answer.
    as_arrival: Callable[[Any], Arrival]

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

    async def _follow(self, cursor: Cursor) -> AsyncIterator[Arrival]:
        """Announce arrivals until the floor moves, which calls for another condition."""
        trigger, floor, outage_since, saved = self.trigger, cursor.floor, None, None
        condition = {**self.condition(), "newer_than": floor, "limit": MAX_WINDOW + 1, "itemize": True}
        with watch(trigger.source, condition, lambda: trigger.poke_interval) as wait:
            while cursor.floor == floor:
                if (outcome := await wait.change(timeout=3600)) is None:
                    continue
                fault = outcome if isinstance(outcome, Fault) else None
                outage_since, notices = pace.track_outage(outage_since, fault, time.time())
                await write(notices, trigger)
                if isinstance(outcome, Fault):
                    continue
                if len(items := outcome.value or []) > MAX_WINDOW:
                    raise OverflowError(
                        f"over {MAX_WINDOW} arrivals are to be tracked. Move some away, or delete "
                        f"{self.cursor_key} from the asset's state and restart the triggerer"
                    )
                arrivals: list[Arrival] = await off_the_loop(list, map(self.as_arrival, items))
                new = cursor.take(arrivals, time.time(), trigger.lookback)
                for arrival in new:
                    yield arrival
                if (state := cursor.dump()) != saved:
                    await self._save_cursor(saved := state, after_events=bool(new))

    async def _load_cursor(self) -> Cursor:
        stored = [await store.get(self.cursor_key) for store in StateStore.all_of(self.trigger)]
        if stored := [cursor for cursor in stored if cursor]:
            return Cursor.load(max(stored, key=lambda cursor: (cursor["floor"], len(cursor["seen"] or ()))))
        return Cursor(time.time() - self.trigger.lookback, None)

    async def _save_cursor(self, state: dict[str, Any], after_events: bool) -> None:
        stores = StateStore.all_of(self.trigger)
        if after_events:  # saved before they are stored, a crash would lose them
            await stores[0].get(self.cursor_key)  # returns once the triggerer has caught up
            await asyncio.sleep(SAVE_DELAY)
        for store in stores:
            await store.set(self.cursor_key, state)
