"""Builds SQL for any hook, with every name quoted and every value bound."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from airflow_deferral_provider._backends.database.dialects import Dialect


class Statement:
    """Call its methods in the order in which their text is used."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._values: list[Any] = []
        self._percent = "%%" if dialect.placeholder.startswith("%") else "%"

    def bind(self, value: Any) -> str:
        if self._dialect.dates_as_text and isinstance(value, date | time):
            # One with a zone is in UTC by now, which is how such text is read.
            value = str(value.replace(tzinfo=None) if isinstance(value, datetime) else value)
        if self._dialect.decimals_as_floats and isinstance(value, Decimal):
            value = float(value) if Decimal(repr(float(value))) == value else value
        self._values.append(value)
        return self._dialect.placeholder.format(len(self._values))

    def name(self, *parts: str) -> str:
        return ".".join(map(self._dialect.quote, parts)).replace("%", self._percent)

    def bind_each(self, values: Iterable[Any]) -> str:
        return ", ".join(map(self.bind, values))

    def finish(self, text: str) -> tuple[str, Any]:
        """The statement and its parameters, as the hook takes them."""
        if not self._values:  # the driver then leaves "%" alone
            return text.replace(self._percent, "%"), None
        if "p{}" in self._dialect.placeholder:
            return text, {f"p{n}": value for n, value in enumerate(self._values, 1)}
        return text, tuple(self._values)
