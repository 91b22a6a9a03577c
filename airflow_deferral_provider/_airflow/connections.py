"""Looks connections up, and makes them safe to read on any thread or event loop."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2, BaseHook, Connection

FIELDS = ("conn_id", "conn_type", "host", "schema", "login", "password", "port", "extra")


def get(conn_id: str) -> Connection:
    """Look a connection up on a worker."""
    connection = BaseHook.get_connection(conn_id)
    return _detach(connection, connection.extra_dejson)


async def aget(conn_id: str) -> Connection:
    """Look a connection up in the triggerer. Cancelling it corrupts the triggerer's channel before 3.2.2."""
    if hasattr(Connection, "aextra_dejson"):  # until this came, the async look-up blocked as well
        connection = await BaseHook.aget_connection(conn_id)
        return _detach(connection, await connection.aextra_dejson())
    from asgiref.sync import sync_to_async

    # Not a plain thread: asgiref's hands its requests to the supervisor back to the loop.
    return await sync_to_async(get)(conn_id)


@contextmanager
def including_the_database() -> Iterator[None]:
    """Outside a task, Airflow 3 looks in its database only for a process that says it is a server."""
    name, before = "_AIRFLOW_PROCESS_CONTEXT", os.environ.get("_AIRFLOW_PROCESS_CONTEXT")
    os.environ[name] = "server"
    try:
        yield
    finally:
        del os.environ[name]
        os.environ.update({} if before is None else {name: before})


def copy_of(connection: Connection) -> Connection:
    if IS_AIRFLOW_2:  # it is a row of the ORM, which does not copy well
        return Connection(**{name: getattr(connection, name) for name in FIELDS})
    return copy.deepcopy(connection)


def _detach(connection: Connection, extra: dict[str, Any]) -> Connection:
    """On Airflow 3, every read of ``extra_dejson`` is a request to the supervisor. This copy makes none."""
    if IS_AIRFLOW_2:
        return connection
    detached = _detached_class()(**{name: getattr(connection, name) for name in FIELDS})
    detached.parsed_extra = extra
    return detached  # type: ignore[no-any-return]


@cache
def _detached_class() -> Any:
    class DetachedConnection(Connection):
        parsed_extra: dict[str, Any]

        @property
        def extra_dejson(self) -> dict[str, Any]:
            return copy.deepcopy(self.parsed_extra)

        def __deepcopy__(self, memo: object) -> Connection:
            return _detach(self, self.parsed_extra)

    return DetachedConnection
