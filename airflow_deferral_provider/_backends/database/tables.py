"""Learns a table's columns, so that a rendered template can be compared as the type that its column has."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from airflow_deferral_provider._backends.database.pool import HookPool
from airflow_deferral_provider._backends.database.statement import Statement
from airflow_deferral_provider.sources import LastingFault, decode

_TRUTH = {
    "true": True,
    "t": True,
    "yes": True,
    "1": True,
    "false": False,
    "f": False,
    "no": False,
    "0": False,
}


def as_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_number(value: Any) -> int | Decimal:
    number = Decimal(str(value))
    if not abs(number.adjusted()) < 100 or not number.is_finite():
        raise ValueError(value)
    return int(number) if number == int(number) else number


def as_truth(value: Any) -> bool:
    return _TRUTH[str(value).strip().lower()]


def _as_timestamp(value: Any) -> datetime:
    moment = datetime.fromisoformat(str(value).strip())
    return moment.astimezone(UTC) if moment.tzinfo else moment


def _as_date(value: Any) -> date:
    moment = _as_timestamp(value)
    return moment if moment.time() != time() else moment.date()  # Oracle's dates have a time of day


#: By the name that a driver gives a type. Those that give only a number leave converting to their server.
_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    r"n?(var)?char|string": as_text,
    r"(tiny|small|big)?int(eger|64)?|(big)?numeric|number|decimal": as_number,
    r"(binary_)?(double|float)(64)?|real": float,
    r"bool(ean)?": as_truth,
    r"timestamp\w*|datetime": _as_timestamp,
    r"date": _as_date,
    r"time": lambda value: time.fromisoformat(str(value)),
    r"uuid": lambda value: UUID(str(value)),
}


def converted(
    column: str, kind: str, convert: Callable[[Any], Any], values: Iterable[Any], are_needed: bool
) -> list[Any]:
    """Those of the values that the column could hold. If they are needed, there must be one."""
    values, fitting = list(values), []
    for value in values:
        with suppress(ValueError, TypeError, LookupError, ArithmeticError):
            fitting.append(convert(value))
    if are_needed and not fitting:
        raise LastingFault(f"the column {column} holds {kind}, which {values[0]!r:.200} is not")
    return fitting


class Table:
    def __init__(self, name: Sequence[str], kinds: dict[str, str]) -> None:
        self.name = name
        #: The name of each column's type, where it is known.
        self._kinds = kinds

    @classmethod
    async def describe(cls, pool: HookPool, name: Sequence[str]) -> Table:
        try:
            return await cls._describe(pool, name)
        except LastingFault as fault:
            # Snowflake and Oracle store in capitals a name that was created without quotes.
            if (capitals := [part.upper() for part in name]) != list(name):
                with suppress(LastingFault):
                    return await cls._describe(pool, capitals)
            raise fault

    @classmethod
    async def _describe(cls, pool: HookPool, name: Sequence[str]) -> Table:
        sql = Statement(pool.dialect)
        result = await pool.query(*sql.finish(f"SELECT t.* FROM {sql.name(*name)} t WHERE 1 = 0"))
        return cls(name, {column[0]: pool.dialect.type_name(column[1]) for column in result.description})

    def column(self, name: str) -> str:
        """As the database spells it. One that ``*`` does not show, such as a row id, stays as it is."""
        alike = [column for column in self._kinds if column.lower() == name.lower()]
        return alike[0] if len(alike) == 1 else name

    def shows(self, column: str) -> bool:
        return self.column(column) in self._kinds

    def values(self, column: str, encoded: Iterable[Any], are_needed: bool = True) -> list[Any]:
        kind = self._kinds.get(self.column(column), "").lower().removeprefix("db_type_")
        for pattern, convert in _CONVERTERS.items():
            if re.match(rf"({pattern})\b", kind):
                return converted(column, kind, convert, map(decode, encoded), are_needed)
        return list(map(decode, encoded))

    def is_in(self, sql: Statement, alias: str, column: str, encoded: Iterable[Any]) -> str:
        return f"{self.cell(sql, alias, column)} IN ({sql.bind_each(self.values(column, encoded))})"

    def matches(self, sql: Statement, alias: str, match: Mapping[str, Any]) -> str:
        equal = [
            f"{self.cell(sql, alias, column)} = {sql.bind(*self.values(column, [value]))}"
            for column, value in match.items()
        ]
        return f"({' AND '.join(equal) or '1 = 1'})"

    def cell(self, sql: Statement, alias: str, column: str) -> str:
        # Always with an alias: SQLite takes a bare quoted name that is no column for a string.
        return f"{alias}.{sql.name(self.column(column))}"

    def row(self, names: Iterable[str], cells: Iterable[Any]) -> dict[str, Any]:
        row = dict(zip(names, cells, strict=True))
        for name, cell in row.items():
            if isinstance(cell, float) and self._kinds.get(name) == "TIMESTAMP":  # from BigQuery's hook
                row[name] = datetime.fromtimestamp(cell, UTC)
        return row
