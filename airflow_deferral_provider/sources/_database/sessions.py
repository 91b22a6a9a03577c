"""Two ways to run a query through a ``DbApiHook``. It all blocks, and one thread uses a session at a time."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

from airflow_deferral_provider._airflow.hooks import closing_on_error, read_results_with
from airflow_deferral_provider.sources import PassingFault
from airflow_deferral_provider.sources._database import errors, streaming
from airflow_deferral_provider.sources._database.streaming import Query, Result
from airflow_deferral_provider.sources._rows import first_cell

#: One statement that only reads. Any other might leave settings behind for the next wait's query.
_LONE_SELECT = re.compile(r"(?:\s|--[^\n]*\n|/\*[^*]*\*/|\()*+(?:select|with)\b[^;]*[;\s]*", re.IGNORECASE)
_CHANGES_SESSION = re.compile(r"set_config|advisory_lock|get_lock|:=|\binto\b", re.IGNORECASE)


class Session:
    """Leaves it all to the hook's ``get_records``, which connects for each query."""

    def __init__(self, new_hook: Callable[[], Any], is_users_own: bool = False) -> None:
        self._new_hook = new_hook
        self._is_users_own = is_users_own
        self._connection: Any = None
        #: Nobody awaits the query in flight any more.
        self.abandoned = False

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    def query(self, query: Query) -> Result:
        hook, streamed = self._new_hook(), list[Result]()

        def read(cursor: Any, convert: Callable[[list[Any]], list[Any]]) -> list[Any]:
            streamed.append(streaming.read_executed(query, cursor, partial(self._unless_abandoned, convert)))
            return streamed[-1].rows

        with ExitStack() as stack:
            if not self._is_users_own:
                read_results_with(hook, read)
                stack.enter_context(closing_on_error(hook))
            rows = list(hook.get_records(query.sql, query.parameters) or ())
        if streamed:
            return streamed[-1]._replace(rows=rows)  # as the hook has wrapped them
        described = getattr(hook, "last_description", None)
        description = list(described) if isinstance(described, list | tuple) else []
        return Result(description, query.keep(description, iter(rows)) if query.keep else rows)

    def _unless_abandoned(self, convert: Callable[[list[Any]], list[Any]], rows: list[Any]) -> list[Any]:
        if self.abandoned:
            raise PassingFault("reading the result took too long")
        return convert(rows)

    def cancel(self) -> None:
        """Stop the query in flight on the server, if there is a way. Runs beside it, in another thread."""

    def disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(Exception):
                connection.close()


class KeptSession(Session):
    """Keeps its connection between queries, for hooks that do no more than run a cursor."""

    HOOKS = ("PostgresHook", "MySqlHook")
    _cancel_sql: str | None = None

    def query(self, query: Query) -> Result:
        is_lone_select = bool(_LONE_SELECT.fullmatch(query.sql))
        try:
            if self._connection is None:
                self._connect()
            if self.abandoned:
                raise PassingFault("connecting took too long")
            return streaming.execute(query, self._connection, is_lone_select)
        except Exception as error:
            if errors.verdict(error) is not False:
                self.disconnect()
            raise
        finally:
            if self.abandoned or not is_lone_select or _CHANGES_SESSION.search(query.sql):
                self.disconnect()

    def _connect(self) -> None:
        hook = self._new_hook()
        self._connection = connection = hook.get_conn()
        hook.set_autocommit(connection, True)
        if hasattr(connection, "prepare_threshold"):
            connection.prepare_threshold = None  # psycopg's prepared statements break behind PgBouncer
        if hook.conn_type == "mysql":
            [row] = streaming.execute(Query("SELECT CONNECTION_ID()"), connection, True).rows
            self._cancel_sql = f"KILL QUERY {int(first_cell(row))}"
        else:
            # Not the driver's cancel(), which holds the GIL for as long as the server keeps silent.
            self._cancel_sql = (
                "SELECT pg_cancel_backend(pid) FROM pg_stat_activity "
                f"WHERE pid = {int(connection.info.backend_pid)} AND usename = session_user"
            )

    def cancel(self) -> None:
        if self._connection is not None and self._cancel_sql is not None:
            with closing(self._new_hook().get_conn()) as other, closing(other.cursor()) as cursor:
                cursor.execute(self._cancel_sql)
