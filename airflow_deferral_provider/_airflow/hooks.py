"""Makes providers' hooks work on a connection that has already been looked up."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

from airflow_deferral_provider._airflow.connections import copy_of

_REQUEST_OPTIONS = ("timeout", "allow_redirects", "check_response")
#: What the official S3 sensor reads through.
_S3_READS = ("head_object", "get_file_metadata", "iter_file_metadata", "check_for_key", "get_conn")


def use_connection(hook: Any, connection: Any) -> None:
    """
    Spare a hook its look-up of this connection. It may still look up others, such as an IAM role's.

    It gets a copy each time, as from a real look-up, because some hooks change what they get.
    """
    look_up = hook.get_connection
    hook.get_connection = lambda conn_id: (
        copy_of(connection) if conn_id == connection.conn_id else look_up(conn_id)
    )


def read_results_with(hook: Any, read: Callable[[Any, Callable[[list[Any]], list[Any]]], list[Any]]) -> None:
    """
    Have a ``DbApiHook``'s ``get_records`` call ``read(cursor, convert)`` where it would fetch all rows.

    ``convert`` does to some rows what the hook would have done to them all, such as reading Oracle's LOBs.
    """
    run = hook.run

    def run_and_read(*arguments: Any, handler: Any = None, **options: Any) -> Any:
        def convert(cursor: Any, rows: list[Any]) -> list[Any]:
            return list(handler(SimpleNamespace(description=cursor.description, fetchall=lambda: rows)))

        if getattr(handler, "__name__", None) == "fetch_all_handler":
            return run(*arguments, handler=lambda cursor: read(cursor, partial(convert, cursor)), **options)
        return run(*arguments, handler=handler, **options)

    hook.run = run_and_read


@contextmanager
def closing_on_error(hook: Any) -> Iterator[None]:
    """
    Close the connections that a ``DbApiHook`` has opened, if the block fails.

    Databricks' hook leaves that to the garbage collector, which may then make a request on the event loop.
    """
    connect, opened = hook.get_conn, []

    def connect_and_note(*arguments: Any, **options: Any) -> Any:
        opened.append(connect(*arguments, **options))
        return opened[-1]

    hook.get_conn = connect_and_note
    try:
        yield
    except Exception:
        for connection in opened:
            with suppress(Exception):
                connection.close()
        raise


def trivial_query(hook: Any) -> str:
    return getattr(hook, "_test_connection_sql", "select 1")


def log_to(hook: Any, logger: Any) -> None:
    hook._log = logger


def requester_pays(hook: Any) -> bool:
    return bool(getattr(hook, "_requester_pays", False))


def patched_s3_reads(hook: Any) -> list[str]:
    """The reading methods of an ``S3Hook`` that a subclass or a test has replaced."""
    methods = {name: getattr(hook, name) for name in _S3_READS if hasattr(hook, name)}
    homes = {name: str(getattr(method, "__module__", "")) for name, method in methods.items()}
    return [name for name, home in homes.items() if not home.startswith("airflow.providers.amazon.")]


def http_session(hook: Any, connection: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """An ``HttpHook``'s session, and the options that the hook would apply to each request."""
    use_connection(hook, connection)
    session = hook.get_conn(extra_options=dict(options))  # http 5.3.0 changes the dict
    if not connection.extra and not hasattr(hook, "merged_extra"):
        # It also applies the options only to a connection that has extras.
        hook._configure_session_from_extra(session, connection, dict(options))
    extra = connection.extra_dejson
    return session, {name: extra[name] for name in _REQUEST_OPTIONS if extra.get(name) is not None} | options
