from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from typing import Any

from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider._backends.conditions import AuditTableCondition
from airflow_deferral_provider._backends.database.audit_readers import (
    FAILURE,
    SUCCESS,
    PortableReader,
    PostgresReader,
)
from airflow_deferral_provider._backends.database.base import DatabaseSource
from airflow_deferral_provider._backends.rows import first_cell
from airflow_deferral_provider.sources import Answer

Reader = PostgresReader | PortableReader
_NO_ROW = Answer.not_yet("no matching row")


class AuditTableSource(DatabaseSource[AuditTableCondition]):
    _reader_class: type[Reader] | None = None

    async def open(self) -> None:
        await super().open()
        self._readers: dict[Hashable, Reader] = {}

    @classmethod
    def lane(cls, condition: AuditTableCondition) -> Hashable:
        return tuple(condition["table"])

    def batch_key(self, condition: AuditTableCondition) -> Hashable:
        columns = frozenset(condition["match"])
        return tuple(condition["table"]), columns, condition["status_column"], condition["order_by"]

    async def check_many(self, conditions: Sequence[AuditTableCondition]) -> Sequence[Answer | Exception]:
        self.refuse_useless_channel(conditions[0])
        key = self.batch_key(conditions[0])
        if (reader := self._readers.get(key)) is None:
            self._reader_class = self._reader_class or await self._choose_reader()
            reader = self._readers[key] = await self._reader_class.prepare(self.pool, conditions[0])
        return await self._in_parts(reader, conditions, reader.batch_size(conditions))

    async def _choose_reader(self) -> type[Reader]:
        if self.connection.conn_type != "postgres":
            return PortableReader
        # Such a connection may well lead to Redshift, which calls itself PostgreSQL 8 and has no arrays.
        [row] = (await self.pool.query("SELECT version()")).rows
        return PostgresReader if re.match(r"PostgreSQL \d\d", first_cell(row)) else PortableReader

    async def _in_parts(
        self, reader: Reader, conditions: Sequence[AuditTableCondition], size: int
    ) -> list[Answer | Exception]:
        parts = [conditions[start : start + size] for start in range(0, len(conditions), size)]
        return [result for part in parts for result in await self._query(reader, part)]

    async def _query(
        self, reader: Reader, conditions: Sequence[AuditTableCondition]
    ) -> Sequence[Answer | Exception]:
        try:
            answers = await reader.answers(conditions, self._conclude)
        except Exception as error:
            if self.is_passing(error):
                raise
            if self._readers.pop(self.batch_key(conditions[0]), None):
                # The table may have been altered or dropped, and then no value is to blame.
                return await self._query(await reader.prepare(self.pool, conditions[0]), conditions)
            if len(conditions) == 1:
                return [error]
            # One bad value fails the whole query, so halve it until that one stands alone.
            return await self._in_parts(reader, conditions, (len(conditions) + 1) // 2)
        return [answers.get(n, _NO_ROW) for n in range(len(conditions))]

    def _conclude(self, condition: AuditTableCondition, rank: int, row: dict[str, Any]) -> Answer:
        answer = _answer(condition, rank, row)
        return answer if self.on_worker else answer.trimmed()


def _answer(condition: AuditTableCondition, rank: int, row: dict[str, Any]) -> Answer:
    if rank == SUCCESS:
        return Answer.found(row)
    column = condition["status_column"]
    # Some databases match names without regard to case.
    status = row.get(
        column, next((cell for name, cell in row.items() if name.lower() == column.lower()), None)
    )
    note = f"the row's {column} is {masked(Answer.found(status).value)!r:.200}"
    return Answer.failed(f"{note}, a failure state") if rank == FAILURE else Answer.not_yet(note)
