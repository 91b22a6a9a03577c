"""What a source does for an asset watcher: it lists what has arrived."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, TypeVar

from airflow_deferral_provider._backends.conditions import MatchRules
from airflow_deferral_provider.sources import Answer, Matches

C = TypeVar("C")

_MAX_PAGE_BYTES = 16 * 1024 * 1024


class Picked(Protocol):
    @property
    def time(self) -> float: ...
    @property
    def size(self) -> int: ...


#: Makes an arrival of an item that a source has found, or None if it is not new. Any thread may call it.
Pick = Callable[[Any], Picked | None]


class ListsArrivals(Generic[C]):
    """Mixed into a source."""

    async def list_arrivals(
        self, conditions: Sequence[C], picks: Sequence[Pick]
    ) -> Sequence[Answer | Exception]:
        """As ``check_many``, but each condition has its ``Pick``, and gets the answer of a ``Page``."""
        raise NotImplementedError


class Page(Matches):
    """The earliest of the new arrivals. However many items it is given, it takes bounded memory."""

    __slots__ = ("_pick",)

    def __init__(self, condition: MatchRules, pick: Pick) -> None:
        super().__init__({**condition, "min_count": 0, "scan_all": True})
        self._pick = pick

    def _list(self, item: Any) -> None:
        if arrival := self._pick(item):
            self.listed.append(arrival)
            if arrival.size * self.limit > _MAX_PAGE_BYTES:
                self.limit = _MAX_PAGE_BYTES // arrival.size
        if len(self.listed) >= 2 * self.limit:
            self.listed = self._in_order(self.listed)[: self.limit]

    def _in_order(self, listed: list[Any]) -> list[Any]:
        return sorted(listed, key=lambda arrival: arrival.time)
