"""One figure over several runs."""

from __future__ import annotations

import math
import operator
import statistics
from collections.abc import Callable, Iterable

from .results import Results


class Sample:
    """Arithmetic pairs the values of the same run. A run that has no value spoils the sample."""

    def __init__(self, values: Iterable[float | None]) -> None:
        self.values = [math.nan if value is None else value for value in values]

    @property
    def median(self) -> float:
        is_whole = self.values and not any(map(math.isnan, self.values))
        return statistics.median(self.values) if is_whole else math.nan

    def paired(self, other: Sample | float, combine: Callable[[float, float], float]) -> Sample:
        others = other.values if isinstance(other, Sample) else [other] * len(self.values)
        return Sample(map(combine, self.values, others))

    def __sub__(self, other: Sample) -> Sample:
        return self.paired(other, operator.sub)

    def __mul__(self, other: float) -> Sample:
        return self.paired(other, operator.mul)

    def __truediv__(self, other: Sample | float) -> Sample:
        return self.paired(other, operator.truediv)

    def __str__(self) -> str:
        """The median, and the range if there is one."""
        if math.isnan(self.median):
            return "-"
        low, high = _number(min(self.values)), _number(max(self.values))
        return low if low == high else f"{_number(self.median)} ({low}\N{EN DASH}{high})"


def figure(results: Results, name: str, key: str) -> Sample:
    return Sample(run.get(key) for run in results.get(name, []))


def _number(value: float) -> str:
    if math.isinf(value):
        return "never"
    return f"{value:,.0f}" if abs(value) >= 99.5 else f"{value:.{3 if abs(value) >= 1 else 2}g}"
