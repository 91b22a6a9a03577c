"""
Runs the query of a ``SqlSensor``.

Each distinct statement takes one trip to a thread, which is most of its cost. Running several in one trip
would be cheaper, but a statement that hangs would then hold up the others.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import Any

from airflow_deferral_provider._backends.conditions import SqlCondition
from airflow_deferral_provider._backends.database.base import DatabaseSource
from airflow_deferral_provider._backends.database.streaming import Description
from airflow_deferral_provider._backends.database.traits import Traits, traits_of
from airflow_deferral_provider._backends.rows import cells, first_cell
from airflow_deferral_provider.sources import Answer, decode

_FIRST_TABLE = re.compile(r"\bfrom\s+([^\s(),;]+)", re.IGNORECASE)


class SqlSource(DatabaseSource[SqlCondition]):
    async def open(self) -> None:
        await super().open()
        self._traits: dict[str, Traits] = {}

    @classmethod
    def has_effect(cls, condition: SqlCondition) -> bool:
        return traits_of(condition["sql"]).writes

    def hook_params(self) -> dict[str, Any]:
        return dict(decode(self.options.get("hook_params", {})))

    def batch_key(self, condition: SqlCondition) -> Hashable:
        return condition["sql"], repr(condition["parameters"])

    @classmethod
    def lane(cls, condition: SqlCondition) -> Hashable:
        """The first table that the query reads."""
        table = _FIRST_TABLE.search(condition["sql"])
        return table[1].lower() if table else None

    async def check_many(self, conditions: Sequence[SqlCondition]) -> Sequence[Answer | Exception]:
        self.refuse_useless_channel(conditions[0])
        sql, parameters = conditions[0]["sql"], decode(conditions[0]["parameters"])
        if (traits := self._traits.get(sql)) is None:
            traits = self._traits[sql] = await self.in_thread(traits_of, sql, asks_airflow=False)
        # The triggerer shares what it takes for a read, so the server has to hold it to that.
        must_only_read = not self.on_worker or conditions[0].get("read_only", False)
        read_only = traits.calls_function and not traits.writes and must_only_read
        result = await self.pool.query(sql, parameters, keep=_first_row, traits=traits, read_only=read_only)

        def conclude() -> list[Answer]:
            answers = [self._conclude(condition, result.rows) for condition in conditions]
            return answers if self.on_worker or traits.writes else [each.trimmed() for each in answers]

        # A row may be large, and the usual answer takes nothing from it.
        is_usual = not result.rows or not (
            first_cell(result.rows[0]) or any(c["any_row"] for c in conditions)
        )
        return conclude() if is_usual else await self.in_thread(conclude, asks_airflow=False)

    def _conclude(self, condition: SqlCondition, rows: list[Any]) -> Answer:
        if not rows:
            if condition["fail_on_empty"]:
                return Answer.failed("the query returned no rows, and fail_on_empty is set")
            return Answer.not_yet("no rows")
        if condition["any_row"]:
            return Answer.found(cells(rows[0]), details=rows[0] if self.on_worker else None)
        cell = first_cell(rows[0])
        return Answer.found(cell) if cell else Answer.not_yet(f"the first cell is {cell!r}")


def _first_row(description: Description, rows: Iterator[Any]) -> list[Any]:
    return list(islice(rows, 1))
