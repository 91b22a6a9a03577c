"""Two ways to run a query through a ``DbApiHook``. It all blocks, and one thread uses a session at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from airflow_deferral_provider._airflow.hooks import closing_on_error, read_results_with
from airflow_deferral_provider._backends.database import errors, streaming
from airflow_deferral_provider._backends.database.streaming import Query, Result
from airflow_deferral_provider._backends.rows import first_cell
from airflow_deferral_provider.sources import PassingFault

# For the session of a number: what tells it from all others, whether it is the caller's, and what stops it.
_MYSQL = (
    "SELECT host, user, @@hostname, @@port FROM information_schema.processlist WHERE id = {}",
    "id = CONNECTION_ID()",
    "KILL QUERY {}",
)
_POSTGRES = (
    "SELECT extract(epoch FROM backend_start), client_port FROM pg_stat_activity WHERE pid = {}",
    "pid = pg_backend_pid()",
    # Not the driver's cancel(), which holds the GIL for as long as the server keeps silent.
    "SELECT pg_cancel_backend({})",
)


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
    #: What finds this session on the server, what that said at the start, and what stops its query.
    _cancelling: tuple[str, list[Any], str] | None = None

    def query(self, query: Query) -> Result:
        try:
            if self._connection is None:
                self._connect()
            if self.abandoned:
                raise PassingFault("connecting took too long")
            with self._read_only() if query.read_only else nullcontext():
                return streaming.execute(query, self._connection)
        except Exception as error:
            if errors.verdict(error) is not False:
                self.disconnect()
            raise
        finally:
            if self.abandoned or query.traits.changes_session:
                self.disconnect()

    @contextmanager
    def _read_only(self) -> Iterator[None]:
        """For one transaction only, since a pooler would pass a setting of the session on to others."""
        _rows(self._connection, "START TRANSACTION READ ONLY")
        try:
            yield
        finally:
            try:
                _rows(self._connection, "ROLLBACK")
            except Exception:
                self.disconnect()

    def _connect(self) -> None:
        hook = self._new_hook()
        self._connection = connection = hook.get_conn()
        hook.set_autocommit(connection, True)
        if hasattr(connection, "prepare_threshold"):
            connection.prepare_threshold = None  # psycopg's prepared statements break behind PgBouncer
        if hook.conn_type == "mysql":
            number, server = first_cell(_rows(connection, "SELECT CONNECTION_ID()")[0]), _MYSQL
        else:
            number, server = connection.info.backend_pid, _POSTGRES
        find, is_this_one, stop = (sql.format(int(number)) for sql in server)
        self._cancelling = None
        try:
            # A pooler makes the number up, and a session that has it by chance is somebody else's.
            if as_it_is := _rows(connection, f"{find} AND {is_this_one}"):
                self._cancelling = find, as_it_is, stop
        except Exception as error:  # not every server that speaks the protocol has these tables
            if errors.verdict(error):
                raise

    def cancel(self) -> None:
        if self._connection is None or self._cancelling is None:
            return
        find, as_it_was, stop = self._cancelling
        with closing(self._new_hook().get_conn()) as other:
            # A balancer may have led this connection to another server, where the number is a stranger's.
            if _rows(other, find) == as_it_was:
                _rows(other, stop)


def _rows(connection: Any, sql: str) -> list[Any]:
    return streaming.execute(Query(sql), connection).rows
