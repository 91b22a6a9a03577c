"""``quiet_period``: what was found counts only once it has stopped changing."""

from __future__ import annotations

import math
import time
from typing import Any


class Quiet:
    """
    Goes by what checks have seen, as a copy can keep an old timestamp and S3 dates an upload by its start.

    ``seen`` is ``[fingerprint, since]``. It passes between workers and triggers, so neither starts over.
    """

    def __init__(self, period: float, seen: list[Any] | None = None) -> None:
        self.period = period
        self.seen = seen

    def observe(self, fingerprint: str | None) -> bool:
        """Note what a check has just found, if anything, and say whether it is quiet now."""
        if not self.period:
            return True
        if fingerprint is None:
            self.seen = None
        elif self.seen is None or self.seen[0] != fingerprint:
            self.seen = [fingerprint, time.time()]
        return time.time() >= self.ends_at

    @property
    def ends_at(self) -> float:
        return self.seen[1] + self.period if self.seen else math.inf
