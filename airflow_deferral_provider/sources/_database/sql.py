from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from itertools import islice
from typing import Any

from airflow_deferral_provider.sources import Answer, Condition, decode
from airflow_deferral_provider.sources._database.base import DatabaseSource
from airflow_deferral_provider.sources._rows import cells, first_cell

_FIRST_TABLE = re.compile(r"\bfrom\s+([^\s(),;]+)", re.IGNORECASE)


class SqlSource(DatabaseSource):
    """
    Condition: ``{"sql", "parameters", "fail_on_empty", "any_row"}``.

    It holds when the first cell is true or, with ``any_row``, when there is a row for a worker to judge.
    """

    def hook_params(self) -> dict[str, Any]:
        return dict(decode(self.options.get("hook_params", {})))

    def batch_key(self, condition: Condition) -> Hashable:
        return condition["sql"], repr(condition["parameters"])

    @classmethod
    def lane(cls, condition: Condition) -> Hashable:
        """The first table that the query reads."""
        table = _FIRST_TABLE.search(condition["sql"])
        return table[1].lower() if table else None

    async def check_many(self, conditions: Sequence[Condition]) -> Sequence[Answer | Exception]:
        self.refuse_useless_channel(conditions[0])
        sql, parameters = conditions[0]["sql"], decode(conditions[0]["parameters"])
        result = await self.pool.query(sql, parameters, keep=lambda _, rows: list(islice(rows, 1)))
        return [self._conclude(condition, result.rows) for condition in conditions]

    def _conclude(self, condition: Condition, rows: list[Any]) -> Answer:
        if not rows:
            if condition["fail_on_empty"]:
                return Answer.failed("the query returned no rows, and fail_on_empty is set")
            return Answer.not_yet("no rows")
        if condition["any_row"]:
            return Answer.found(cells(rows[0]), details=rows[0] if self.on_worker else None)
        cell = first_cell(rows[0])
        return Answer.found(cell) if cell else Answer.not_yet(f"the first cell is {cell!r}")
