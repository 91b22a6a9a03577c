from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from airflow_deferral_provider import _json
from airflow_deferral_provider.sources._answer import Answer, Condition
from airflow_deferral_provider.sources._database import postgres
from airflow_deferral_provider.sources._database.audit_queries import (
    FAILURE,
    SUCCESS,
    HookReader,
    PostgresReader,
)
from airflow_deferral_provider.sources._database.base import DatabaseSource


class AuditTableSource(DatabaseSource):
    """
    Condition: ``{"table": [schema, name], "match": {column: value}, "status_column",
    "success_states", "failure_states", "order_by"}``.
    """

    async def open(self) -> None:
        self._reader = PostgresReader(self) if postgres.is_supported(self.connection) else HookReader(self)
        await self._reader.open()

    async def close(self) -> None:
        await self._reader.close()

    async def check_many(self, conditions: Sequence[Condition]) -> Sequence[Answer | Exception]:
        rows = await self._reader.deciding_rows(conditions)
        return [_answer(condition, *rows.get(n, (None, None))) for n, condition in enumerate(conditions)]


def _answer(condition: Condition, rank: int | None, row: dict[str, Any] | None) -> Answer:
    if row is None:
        return Answer.not_yet("no matching row")
    if rank == SUCCESS:
        return Answer.found(row)
    column = condition["status_column"]
    # Some databases match names without regard to case.
    status = row.get(
        column, next((cell for name, cell in row.items() if name.lower() == column.lower()), None)
    )
    note = f"the row's {column} is {_json.readable(status)!r:.200}"
    return Answer.failed(f"{note}, a failure state") if rank == FAILURE else Answer.not_yet(note)
