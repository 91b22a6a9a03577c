"""
Finds the deciding audit row for conditions that differ only in their values and states.

On PostgreSQL, one query joins the table to arrays of all awaited values. Other databases get one statement
for up to 100 conditions, which reads the table at most twice. If a bad value makes a query fail, the batch is
halved until that value stands alone.
"""

from __future__ import annotations

import json
import operator
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any

from airflow_deferral_provider._backends.conditions import AuditTableCondition
from airflow_deferral_provider._backends.database import tables
from airflow_deferral_provider._backends.database.pool import HookPool
from airflow_deferral_provider._backends.database.statement import Statement
from airflow_deferral_provider._backends.database.streaming import Description
from airflow_deferral_provider._backends.rows import cells
from airflow_deferral_provider.sources import Answer, decode

#: Among rows that ``order_by`` does not tell apart, the lowest rank decides.
SUCCESS, FAILURE, OTHER = 0, 1, 2

#: Makes the answer to a condition from its deciding row's rank, and that row. It runs in a thread.
Conclude = Callable[[AuditTableCondition, int, dict[str, Any]], Answer]

_NUMBERS = ("smallint", "integer", "bigint", "numeric", "real", "double precision")
#: What a status of each type is compared as. The rest go as text: an enum may lack an awaited state.
_STATUS_TYPES: dict[str, tuple[str, Callable[[Any], Any]]] = {
    **dict.fromkeys(_NUMBERS, ("numeric", tables.as_number)),
    "boolean": ("boolean", tables.as_truth),
    "citext": ("citext", str),
    "bpchar": ("bpchar", str),
}


class PostgresReader:
    """Joins the table to arrays of the awaited values."""

    def __init__(self, pool: HookPool, condition: AuditTableCondition, types: list[str]) -> None:
        self._pool = pool
        self._columns = list(condition["match"])
        *self._types, self._status_type = types
        #: The last conditions and their statement. Those of the next check are nearly always the same.
        self._last: tuple[Sequence[AuditTableCondition], tuple[str, Any]] | None = None

    @classmethod
    async def prepare(cls, pool: HookPool, condition: AuditTableCondition) -> PostgresReader:
        sql = Statement(pool.dialect)
        # COALESCE drops a domain and -1 drops a length: a cast to varchar(3) would cut a value to fit.
        types = ", ".join(
            f"format_type(pg_typeof(COALESCE(t.{sql.name(column)}, NULL)), -1) AS c{n}"
            for n, column in enumerate([*condition["match"], condition["status_column"]])
        )
        order = f" ORDER BY t.{sql.name(condition['order_by'])}" if condition["order_by"] else ""
        text = f"SELECT {types} FROM (SELECT) one LEFT JOIN {sql.name(*condition['table'])} t ON false{order}"
        return cls(pool, condition, cells((await pool.query(*sql.finish(text))).rows[0]))

    def batch_size(self, conditions: Sequence[AuditTableCondition]) -> int:
        return len(conditions)

    async def answers(
        self, conditions: Sequence[AuditTableCondition], conclude: Conclude
    ) -> dict[int, Answer]:
        """By the condition's position. There is none where no row matches."""
        answers: dict[int, Answer] = {}

        def answer_each(description: Description, rows: Iterator[Any]) -> list[Any]:
            answers.clear()  # the query may be run twice
            for n, rank, row in map(cells, rows):
                answers[n - 1] = conclude(conditions[n - 1], rank, json.loads(row, parse_float=Decimal))
            return []

        if self._last is None or not _are_the_same(self._last[0], conditions):
            self._last = conditions, self._statement(conditions)
        await self._pool.query(*self._last[1], keep=answer_each)
        return answers

    def _statement(self, conditions: Sequence[AuditTableCondition]) -> tuple[str, Any]:
        sql, first = Statement(self._pool.dialect), conditions[0]
        status = first["status_column"], self._status_type
        values = [[_as_text(each["match"][column]) for each in conditions] for column in self._columns]
        values.append([_states(*status, True, *map(_as_text, each["success_states"])) for each in conditions])
        values.append(
            [_states(*status, False, *map(_as_text, each["failure_states"])) for each in conditions]
        )
        arrays = [
            f"{sql.bind(_array(items))}::text[]::{kind.replace('%', '%%')}[]"
            for items, kind in zip(values, [*self._types, "text", "text"], strict=True)
        ]
        names = [f"v{n}" for n in range(len(self._columns))]
        matches = [
            f"t.{sql.name(column)} = w.{name}" for column, name in zip(self._columns, names, strict=True)
        ]
        kind = _STATUS_TYPES.get(self._status_type, ("text",))[0]
        status_in = f"WHEN t.{sql.name(first['status_column'])}::{kind} = ANY"
        newest = f"t.{sql.name(first['order_by'])} DESC NULLS LAST, " if first["order_by"] else ""
        return sql.finish(f"""
            SELECT DISTINCT ON (w.n) w.n,
                CASE {status_in}(w.good::{kind}[]) THEN {SUCCESS} {status_in}(w.bad::{kind}[]) THEN {FAILURE}
                ELSE {OTHER} END AS rank, to_json(t.*)::text AS deciding
            FROM unnest({", ".join(arrays)}) WITH ORDINALITY w({", ".join(names)}, good, bad, n)
            JOIN {sql.name(*first["table"])} t ON {" AND ".join(matches)}
            ORDER BY w.n, {newest}2, 3
        """)


def _are_the_same(these: Sequence[AuditTableCondition], those: Sequence[AuditTableCondition]) -> bool:
    """Not by equality, to which 1, 1.0 and True are one value."""
    return len(these) == len(those) and all(map(operator.is_, these, those))


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    value = decode(value)
    return f"\\x{value.hex()}" if isinstance(value, bytes) else tables.as_text(value)


def _array(items: list[str]) -> str:
    """As PostgreSQL reads an array. The drivers take several times as long over a list."""
    return (
        "{" + ",".join(['"' + item.replace("\\", "\\\\").replace('"', '\\"') + '"' for item in items]) + "}"
    )


@lru_cache(maxsize=256)
def _states(column: str, kind: str, are_needed: bool, *states: str) -> str:
    convert = _STATUS_TYPES.get(kind, ("text", str))[1]
    return _array([str(state) for state in tables.converted(column, kind, convert, states, are_needed)])


class PortableReader:
    """Plain SQL, in which the database does the comparing. It reads the table at most twice for a batch."""

    def __init__(self, pool: HookPool, table: tables.Table) -> None:
        self._pool = pool
        self._table = table

    @classmethod
    async def prepare(cls, pool: HookPool, condition: AuditTableCondition) -> PortableReader:
        table, sql = await tables.Table.describe(pool, condition["table"]), Statement(pool.dialect)
        names = filter(None, [*condition["match"], condition["status_column"], condition["order_by"]])
        if unseen := [table.cell(sql, "t", name) for name in names if not table.shows(name)]:
            # A wrong name fails here, once, and not in each part of a batch.
            await pool.query(
                *sql.finish(f"SELECT {', '.join(unseen)} FROM {sql.name(*table.name)} t WHERE 1 = 0")
            )
        return cls(pool, table)

    def batch_size(self, conditions: Sequence[AuditTableCondition]) -> int:
        """Each condition adds a column, and SQL Server takes 2,100 parameters."""
        first = conditions[0]
        states = max(len(c["success_states"]) + len(c["failure_states"]) for c in conditions)
        return max(1, min(100, 2000 // (states + len(first["match"]) * 4)))

    async def answers(
        self, conditions: Sequence[AuditTableCondition], conclude: Conclude
    ) -> dict[int, Answer]:
        answers: dict[int, Answer] = {}

        def keep_best(description: Description, rows: Iterator[Any]) -> list[Any]:
            nonlocal answers
            deciding: dict[int, tuple[int, dict[str, Any]]] = {}
            names = [column[0] for column in description[len(conditions) :]]
            for values in map(cells, rows):
                row = self._table.row(names, values[len(conditions) :])
                for n, rank in enumerate(values[: len(conditions)]):
                    if rank is not None:
                        deciding[n] = min((int(rank), row), deciding.get(n, (OTHER + 1, {})), key=repr)
            answers = {n: conclude(conditions[n], *best) for n, best in deciding.items()}
            return []

        await self._pool.query(*self._statement(conditions), keep=keep_best)
        return answers

    def _statement(self, conditions: Sequence[AuditTableCondition]) -> tuple[str, Any]:
        """Each row that counts for any of the conditions, after its rank for each of them."""
        sql, table, order_by = Statement(self._pool.dialect), self._table, conditions[0]["order_by"]

        def rows_for_any(alias: str, joined: str = "") -> str:
            matches = " OR ".join(table.matches(sql, alias, condition["match"]) for condition in conditions)
            return f"FROM {sql.name(*table.name)} {alias}{joined} WHERE {matches}"

        ranks = [f"{self._rank(sql, n, condition)} AS wait_{n}" for n, condition in enumerate(conditions)]
        tops = ""
        if order_by:
            greatest = [
                f"MAX(CASE WHEN {table.matches(sql, 'm', condition['match'])} "
                f"THEN {table.cell(sql, 'm', order_by)} END) AS top_{n}"
                for n, condition in enumerate(conditions)
            ]
            tops = f" CROSS JOIN (SELECT {', '.join(greatest)} {rows_for_any('m')}) tops"
        counts = " OR ".join(f"wait_{n} IS NOT NULL" for n in range(len(conditions)))
        return sql.finish(
            f"SELECT * FROM (SELECT {', '.join(ranks)}, t.* {rows_for_any('t', tops)}) r WHERE {counts}"
        )

    def _rank(self, sql: Statement, n: int, condition: AuditTableCondition) -> str:
        table, status = self._table, condition["status_column"]
        counts = table.matches(sql, "t", condition["match"])
        if condition["order_by"]:
            counts += (
                f" AND ({table.cell(sql, 't', condition['order_by'])} = tops.top_{n} OR tops.top_{n} IS NULL)"
            )
        ranks = f"WHEN {table.is_in(sql, 't', status, condition['success_states'])} THEN {SUCCESS}"
        if table.values(status, condition["failure_states"], are_needed=False):
            ranks += f" WHEN {table.is_in(sql, 't', status, condition['failure_states'])} THEN {FAILURE}"
        return f"CASE WHEN {counts} THEN CASE {ranks} ELSE {OTHER} END END"
