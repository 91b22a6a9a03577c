"""What becomes of a sensor."""

from __future__ import annotations

from typing import Literal, NamedTuple

#: These are in the JSON.
Outcome = Literal["moved", "done", "adoptable", "by-hand", "left"]
UNFINISHED: tuple[Outcome, ...] = ("adoptable", "by-hand", "left")
#: An outcome and its reason.
Advice = tuple[Outcome, str]


class Sensor(NamedTuple):
    """One place in a file that builds a sensor, however many tasks come of it."""

    line: int
    name: str
    outcome: Outcome
    reason: str
