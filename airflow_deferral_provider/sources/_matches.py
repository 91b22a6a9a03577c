"""Sums up a stream of matching files or objects in constant memory."""

from __future__ import annotations

import hashlib
import math
import time
from collections.abc import Mapping
from typing import Any

from airflow_deferral_provider._contract.answer import Answer

_MOST_NAMED = 5


class Matches:
    """
    The matches of one key or pattern.

    It reads the rules that ``MatchingSensor.match_rules`` puts in the condition: ``"min_size"``,
    ``"newer_than"`` and ``"min_count"`` say what is complete, ``"limit"`` is the most that are listed, and
    ``"scan_all"`` asks that the fingerprint cover the rest too. With ``"so_far_min_age"``, an answer's
    ``so_far`` has a list for each key or pattern, of the matches that are at least so many seconds old.
    """

    __slots__ = ("_condition", "count", "digest", "limit", "listed", "passed_over", "too_new")

    #: The answer for one key or pattern that nothing matches.
    NONE = Answer.not_yet("no match")

    def __init__(self, condition: Mapping[str, Any]) -> None:
        self._condition = condition
        self.count = self.passed_over = 0
        self.digest = 0
        self.listed: list[Any] = []
        #: A folder is too new if a file in it is.
        self.too_new: set[str] = set()
        self.limit: int = condition["limit"]

    def add(self, item: Any, name: str, size: int, modified: float, etag: str = "") -> bool:
        """Take a match, to be listed as ``item``, and say whether it counts."""
        identity = hashlib.blake2b(ascii((name, size, modified, etag)).encode(), digest_size=8)
        self.digest ^= int.from_bytes(identity.digest())  # the same in any order
        rules = self._condition
        if size < rules.get("min_size", 0) or modified <= rules.get("newer_than", -math.inf):
            self.passed_over += 1
            return False
        self.count += 1
        self._list(item)
        min_age = rules.get("so_far_min_age")
        if min_age and modified > time.time() - min_age:
            self.too_new.add(repr(item) if self.listed[-1:] == [item] else "one that is not listed")
        return True

    def _list(self, item: Any) -> None:
        if len(self.listed) < self.limit and self.listed[-1:] != [item]:
            self.listed.append(item)

    def _in_order(self, listed: list[Any]) -> list[Any]:
        return listed

    @property
    def enough(self) -> bool:
        """Whether more matches would change nothing."""
        return len(self.listed) >= self.limit and self.need_no_more

    @property
    def need_no_more(self) -> bool:
        """Whether more matches would change nothing but the list."""
        return not self.lacking and not self._condition.get("scan_all")

    @property
    def lacking(self) -> str | None:
        """Why the condition does not hold."""
        if self.count >= (wanted := self._condition.get("min_count", 1)):
            return None
        too_few = f"only {self.count} of {wanted} matches" if self.count else self.NONE.note
        return f"{too_few}, and {self.passed_over} too small or too old" if self.passed_over else too_few

    @property
    def so_far(self) -> list[Any]:
        return [item for item in self.listed if repr(item) not in self.too_new]

    @staticmethod
    def answer(matches: dict[str, Matches], **fields: Any) -> Answer:
        """Found, if every named key or pattern is. Takes the same keywords as an ``Answer``."""
        if any("so_far_min_age" in each._condition for each in matches.values()):  # noqa: SLF001
            fields["so_far"] = [each.so_far for each in matches.values()]
            fields["is_at_rest"] = not any(each.too_new for each in matches.values())
        if lacking := {name: each.lacking for name, each in matches.items() if each.lacking}:
            return Answer.not_yet(
                _in_words(lacking) if len(matches) > 1 else str(*lacking.values()), **fields
            )
        digests = hashlib.sha256(repr([each.digest for each in matches.values()]).encode())
        listed = [item for each in matches.values() for item in each.listed]
        limit = min(each.limit for each in matches.values())
        listed = next(iter(matches.values()))._in_order(listed)[:limit]  # noqa: SLF001
        return Answer("found", listed, fingerprint=digests.hexdigest()[:16], **fields)


def _in_words(lacking: Mapping[str, str | None]) -> str:
    named = [f"{why} for {name}" for name, why in lacking.items()]
    more = [f"and {len(named) - _MOST_NAMED} more"] if len(named) > _MOST_NAMED else []
    return "; ".join(named[:_MOST_NAMED] + more)
