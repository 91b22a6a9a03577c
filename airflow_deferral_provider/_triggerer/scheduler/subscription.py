"""One trigger's interest in one condition."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar


class Outcome(Protocol):
    """All that the scheduler knows of a check's result, besides whether it equals the one before."""

    @property
    def is_fault(self) -> bool: ...

    @property
    def until(self) -> float | None:
        """A wall-clock time before which there is no point in checking again."""


OutcomeT = TypeVar("OutcomeT", bound=Outcome)
#: The seconds between two checks, or a function that is asked for them after each check.
Interval = float | Callable[[], float]


class Subscription(Generic[OutcomeT]):
    """Hears only of changes, so a trigger sleeps through any number of checks that say "not yet"."""

    __slots__ = ("_changes", "_crash", "_last", "_sleeper", "hasten", "interval", "only_latest")

    def __init__(self, interval: Interval) -> None:
        self.interval = interval
        #: Set by the group: makes the condition due.
        self.hasten: Callable[[], None] | None = None
        #: An outcome that has not been heard yet is dropped when the next one comes.
        self.only_latest = False
        self._last: OutcomeT | None = None
        self._changes: list[OutcomeT] = []
        self._crash: BaseException | None = None
        self._sleeper: asyncio.Future[None] | None = None

    async def change(self, timeout: float) -> OutcomeT | None:
        """The next outcome that differs from the last. None at the timeout, or if the wall clock was set."""
        if not self._changes and self._crash is None:
            loop = asyncio.get_running_loop()
            self._sleeper = loop.create_future()
            timer = loop.call_later(timeout, self.wake)
            try:
                await self._sleeper
            finally:
                timer.cancel()
        if self._changes:
            return self._changes.pop(0)
        if self._crash is not None:
            raise RuntimeError(f"the scheduler stopped: {self._crash!r}") from self._crash
        return None

    def unheard(self) -> list[OutcomeT]:
        """The changes that have come already."""
        changes, self._changes = self._changes, []
        return changes

    def ask_again(self) -> None:
        """Have the condition checked now, and hear the outcome even if it has not changed."""
        self._last = None
        if self.hasten:
            self.hasten()

    def deliver(self, outcome: OutcomeT) -> None:
        if outcome != self._last:
            self._last = outcome
            if self.only_latest:
                self._changes.clear()
            self._changes.append(outcome)
            self.wake()

    def abandon(self, crash: BaseException) -> None:
        self._crash = crash
        self.wake()

    def wake(self) -> None:
        if self._sleeper is not None and not self._sleeper.done():
            self._sleeper.set_result(None)
