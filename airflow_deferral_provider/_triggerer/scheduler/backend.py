"""What the scheduler needs of a source."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from airflow_deferral_provider._triggerer.scheduler.lanes import Turns
from airflow_deferral_provider._triggerer.scheduler.subscription import Outcome
from airflow_deferral_provider._triggerer.scheduler.topics import Topics

OutcomeT_co = TypeVar("OutcomeT_co", bound=Outcome, covariant=True)


class Load(NamedTuple):
    waits: int
    #: Conditions whose last check was a fault.
    unanswered: int
    #: The longest that a check began after it was due, since the last report.
    lateness: float


class Backend(Protocol[OutcomeT_co]):
    """A group's client. Faults are outcomes: an exception from here is a crash."""

    @property
    def concurrency(self) -> int:
        """How many batches may be checked at once."""

    @property
    def turns(self) -> Turns: ...

    @property
    def restarts_checks(self) -> bool:
        """Whether a check that is suddenly slow may be cancelled and begun again."""

    async def prepare(self) -> OutcomeT_co | None:
        """Get ready to check, or return the fault that prevents it."""

    def batch_key(self, condition: dict[str, Any]) -> Hashable | None:
        """Due conditions with the same key are checked in one call; with None, alone."""

    def lane(self, condition: dict[str, Any]) -> Hashable:
        """Conditions that are likely to be slow together have the same lane."""

    async def check(self, conditions: Sequence[dict[str, Any]], lane: Hashable) -> Sequence[OutcomeT_co]:
        """One outcome for each condition."""

    def topic(self, condition: dict[str, Any]) -> Hashable | None:
        """What to listen for on behalf of a condition, if anything."""

    @property
    def push_gap(self) -> float:
        """The least time between two rounds of checks that notifications bring on."""

    async def listen(self, topics: Topics) -> None:
        """Pass notifications on until cancelled."""

    def report(self, load: Load) -> None: ...

    async def close(self) -> None: ...
