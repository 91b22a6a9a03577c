from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from airflow_deferral_provider._backends.arrivals import ListsArrivals, Page, Pick
from airflow_deferral_provider._backends.conditions import NewRowsCondition
from airflow_deferral_provider._backends.database.base import DatabaseSource
from airflow_deferral_provider._backends.database.statement import Statement
from airflow_deferral_provider._backends.database.streaming import Description
from airflow_deferral_provider._backends.database.tables import Table
from airflow_deferral_provider._backends.rows import cells, first_cell
from airflow_deferral_provider.sources import Answer, LastingFault, Matches

#: No zone is further from UTC.
_ANY_ZONE = 15 * 3600


class AuditRowsSource(ListsArrivals[NewRowsCondition], DatabaseSource[NewRowsCondition]):
    """Lists recent rows for an asset watcher, each as ``[time, row]``."""

    async def open(self) -> None:
        await super().open()
        #: Each table, and one value of its time column, by their names.
        self._known: dict[tuple[str, ...], tuple[Table, Any]] = {}

    @classmethod
    def lane(cls, condition: NewRowsCondition) -> Hashable:
        return tuple(condition["table"])

    async def list_arrivals(
        self, conditions: Sequence[NewRowsCondition], picks: Sequence[Pick]
    ) -> Sequence[Answer | Exception]:
        return await self.for_each(lambda each: self._list(*each), zip(conditions, picks, strict=True))

    async def _list(self, condition: NewRowsCondition, pick: Pick) -> Answer:
        key = (*condition["table"], condition["time_column"])
        # Taken out, so that it is forgotten if the query fails: the table may have been altered.
        table, sample = self._known.pop(key, None) or (
            await Table.describe(self.pool, condition["table"]),
            None,
        )
        if sample is None:
            sample = await self._sample(table, condition)
        since = 0.0
        if sample is not None and condition["span"]:
            since = await self._latest(table, condition, sample) - condition["span"]
        answer = (
            Answer.found([]) if sample is None else await self._recent(table, condition, sample, since, pick)
        )
        self._known[key] = table, sample
        return answer

    async def _sample(self, table: Table, condition: NewRowsCondition) -> Any:
        sql, column = Statement(self.pool.dialect), condition["time_column"]
        text = f"SELECT MIN({table.cell(sql, 't', column)}) {_rows(sql, table, condition, None)}"
        sample = await self._one_time(table, column, *sql.finish(text))
        if not isinstance(sample, datetime | str | None):
            raise LastingFault(f"time_column {column!r} must hold timestamps, not {type(sample).__name__}")
        return sample

    async def _latest(self, table: Table, condition: NewRowsCondition, sample: Any) -> float:
        """The time of the latest row that lies in the past, or 0 if there is none."""
        sql, column = Statement(self.pool.dialect), condition["time_column"]
        text = (
            f"SELECT MAX({table.cell(sql, 't', column)}) {_rows(sql, table, condition, sample)}"
            f" AND {_compared(sql, table, column, '<', self.current_time(), sample)}"
        )
        return _timestamp(await self._one_time(table, column, *sql.finish(text))) or 0.0

    async def _one_time(self, table: Table, column: str, sql: str, parameters: Any) -> Any:
        [row] = (await self.pool.query(sql, parameters, keep=lambda _, rows: list(rows), lenient=True)).rows
        return table.row([table.column(column)], [first_cell(row)]).popitem()[1]

    async def _recent(
        self, table: Table, condition: NewRowsCondition, sample: Any, since: float, pick: Pick
    ) -> Answer:
        answer, column = Answer.found([]), table.column(condition["time_column"])

        def read(description: Description, rows: Iterator[Any]) -> list[Any]:
            nonlocal answer
            matches, note, names = Page(condition, pick), "", [column[0] for column in description]
            for row in (table.row(names, cells(row)) for row in rows):
                if (moment := _timestamp(row[column])) is not None:
                    matches.add([moment, row], "", 0, moment)
                else:
                    note = f"it passes over rows whose {column} is not a timestamp"
            answer = Matches.answer({"": matches}, note=note)
            return []

        sql = Statement(self.pool.dialect)
        text = f"SELECT t.* {_rows(sql, table, condition, sample, since)}"
        await self.pool.query(*sql.finish(text), keep=read, lenient=True)
        return answer


def _rows(sql: Statement, table: Table, condition: NewRowsCondition, sample: Any, since: float = 0) -> str:
    since = max(condition["newer_than"], since)
    return (
        f"FROM {sql.name(*table.name)} t WHERE {table.matches(sql, 't', condition['match'])}"
        f" AND {_compared(sql, table, condition['time_column'], '>=', since, sample)}"
        f" AND {table.is_in(sql, 't', condition['status_column'], condition['success_states'])}"
    )


def _compared(sql: Statement, table: Table, column: str, operator: str, moment: float, sample: Any) -> str:
    if isinstance(sample, datetime):
        # With or without a zone as the column is, or the database would go by a zone of its own.
        bound: Any = datetime.fromtimestamp(max(moment, 0), UTC).replace(
            tzinfo=UTC if sample.tzinfo else None
        )
    else:
        # It may be text, in any zone. This date is early enough either way.
        bound = datetime.fromtimestamp(max(moment - _ANY_ZONE, 0), UTC).date().isoformat()
    return f"{table.cell(sql, 't', column)} {operator} {sql.bind(*table.values(column, [bound]))}"


def _timestamp(value: Any) -> float | None:
    try:
        moment = datetime.fromisoformat(value.strip()) if isinstance(value, str) else value
        return float((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())
    except (ValueError, AttributeError, OverflowError):
        return None
