"""Reads a result bit by bit, so that memory does not grow with rows that nobody keeps. It all blocks."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain, islice
from typing import Any, NamedTuple

from airflow_deferral_provider._backends.database import errors
from airflow_deferral_provider._backends.database.traits import Traits
from airflow_deferral_provider._backends.rows import cells

#: The rows of the first fetch, the most of any other, and about the most bytes.
FIRST_CHUNK, CHUNK, CHUNK_BYTES = 10, 1000, 4 * 1024 * 1024

Description = Sequence[Sequence[Any]]


class Query(NamedTuple):
    sql: str
    parameters: Any = None
    #: Picks the rows to keep as they come. Without it, all are kept.
    keep: Callable[[Description, Iterator[Any]], list[Any]] | None = None
    #: A cell that the driver cannot convert comes as text, where it would fail the whole query.
    lenient: bool = False
    traits: Traits = Traits()
    #: The server is to refuse it if it writes.
    read_only: bool = False


class Result(NamedTuple):
    description: Description
    rows: list[Any]

    @property
    def columns(self) -> list[str]:
        return [column[0] for column in self.description]


def read(query: Query, cursor: Any, rows: Iterator[Any]) -> Result:
    first = list(islice(rows, 1))  # some cursors have no description until then
    description = list(cursor.description or ())
    return Result(description, query.keep(description, chain(first, rows)) if query.keep else [*first, *rows])


def read_executed(query: Query, cursor: Any, convert: Callable[[list[Any]], list[Any]] = list) -> Result:
    """For any cursor. All rows are fetched, since some drivers cannot go on while one is unread."""
    if cursor.description is None:
        return Result([], [])
    if query.lenient and type(cursor).__module__ == "sqlite3":
        cursor.connection.text_factory = lambda data: data.decode(errors="surrogateescape")
    rows = (row for chunk in _chunks(cursor) for row in convert(chunk))
    result = read(query, cursor, rows)
    deque(rows, maxlen=0)
    return result


def _chunks(cursor: Any) -> Iterator[list[Any]]:
    size = FIRST_CHUNK
    while chunk := cursor.fetchmany(size):
        yield chunk
        size = _size_after(chunk)


def _size_after(chunk: Sequence[Any]) -> int:
    """How many rows like these to fetch next."""
    widest = max(len(repr(cells(row))) for row in chunk[:: len(chunk) // FIRST_CHUNK or 1])
    return max(1, min(CHUNK, CHUNK_BYTES // widest))


def execute(query: Query, connection: Any) -> Result:
    """On a connection to PostgreSQL or MySQL, whose usual cursors take in the whole result at once."""
    driver = type(connection).__module__.partition(".")[0]
    if driver.startswith("psycopg") and query.keep and query.traits.is_lone_query:
        try:
            return _stream_from_postgres(query, connection)
        except Exception as error:
            # Not every such server has cursors, and an error should quote only the user's text.
            # But a function may have written before the error came, so its query is not run again.
            if driver == "psycopg" or query.traits.calls_function or errors.verdict(error) is not False:
                raise
    with closing(_unbuffered_cursor(connection, driver)) as cursor:
        cursor.execute(query.sql, *_given(query.parameters))
        return read_executed(query, cursor)


def _given(parameters: Any) -> list[Any]:
    return [parameters] if parameters else []  # without any, drivers leave "%" alone


def _unbuffered_cursor(connection: Any, driver: str) -> Any:
    if (usual := getattr(connection, "cursorclass", None)) is None:
        return connection.cursor()
    cursors = sys.modules[f"{driver}.cursors"]  # of mysqlclient or PyMySQL
    return connection.cursor(cursors.SSDictCursor if "Dict" in usual.__name__ else cursors.SSCursor)


def _stream_from_postgres(query: Query, connection: Any) -> Result:
    with closing(connection.cursor()) as cursor:
        if not hasattr(cursor, "stream"):
            rows = _through_server_cursor(query, cursor)
        else:
            if query.lenient:
                _load_odd_dates_as_text(cursor.adapters)
            rows = cursor.stream(query.sql, *_given(query.parameters))
        with closing(rows):
            result = read(query, cursor, rows)
            if hasattr(cursor, "stream"):  # cancelling the rest costs more than reading a few
                deque(islice(rows, CHUNK // 2), maxlen=0)
            return result


def _through_server_cursor(query: Query, cursor: Any) -> Generator[Any, None, None]:
    """For psycopg2, in fewer round trips than its named cursors take."""
    size = FIRST_CHUNK
    try:
        first = f"BEGIN; DECLARE deferral CURSOR FOR {query.sql}\n; FETCH {size} FROM deferral"
        cursor.execute(first, *_given(query.parameters))
        while len(chunk := cursor.fetchall()) == size:
            yield from chunk
            size = _size_after(chunk)
            cursor.execute(f"FETCH {size} FROM deferral")
        yield from chunk
    finally:
        with suppress(Exception), closing(cursor.connection.cursor()) as other:
            other.execute("COMMIT")


def _load_odd_dates_as_text(adapters: Any) -> None:
    """psycopg refuses ``infinity``, which is a common value of a column such as ``valid_to``."""
    import psycopg

    for name in ("date", "timestamp", "timestamptz"):
        strict = adapters.get_loader(adapters.types[name].oid, psycopg.pq.Format.TEXT)

        class Lenient(psycopg.adapt.Loader):
            def __init__(self, oid: int, context: Any = None, strict: Any = strict) -> None:
                super().__init__(oid, context)
                self._strict = strict(oid, context)

            def load(self, data: Any) -> Any:
                try:
                    return self._strict.load(data)
                except psycopg.DataError:
                    return bytes(data).decode()

        adapters.register_loader(name, Lenient)
