"""Queries through a connection's own ``DbApiHook``, in threads, and tells an outage from a mistake."""

from __future__ import annotations

import asyncio
import copy
import logging
import pkgutil
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from airflow_deferral_provider._airflow.hooks import log_to, trivial_query, use_connection
from airflow_deferral_provider._backends.database import errors
from airflow_deferral_provider._backends.database.dialects import Dialect, dialect_of
from airflow_deferral_provider._backends.database.sessions import KeptSession, Session
from airflow_deferral_provider._backends.database.streaming import Query, Result
from airflow_deferral_provider.sources import LastingFault, PassingFault, Source

_CANCEL_TIMEOUT = 2.0
_WRITES_UNSEEN = "a function in the query writes, which it may not do in a check that waits can share"
_WRITES_UNSEEN_CURE = "To wait in the triggerer, write the statement out, or use a query that only reads."

# Hooks log every statement, and in the triggerer each line goes through its supervisor.
_quiet_log = logging.getLogger(__name__)
_quiet_log.setLevel(logging.WARNING)


class HookPool:
    dialect: Dialect

    def __init__(self, source: Source, hook_params: Mapping[str, Any] | None = None) -> None:
        """:param hook_params: the user's. None where the statements are this package's own."""
        self._source = source
        self.dialect = dialect_of(source.connection)
        self._hook_params = hook_params
        self._idle: list[Session] = []
        self._closed = False

    async def open(self) -> None:
        source = self._source
        await source.require_modules(
            "airflow-deferral-provider[sql]", "airflow.providers.common.sql.hooks.sql", "sqlparse"
        )
        if source.sensor_hook is None:
            if source.connection.conn_type == "postgres":
                await source.require_modules(
                    "airflow-deferral-provider[postgres]", "airflow.providers.postgres.hooks.postgres"
                )
            await source.in_thread(self._make_model_hook)

    async def close(self) -> None:
        self._closed = True
        while self._idle:
            await self._source.in_thread(self._idle.pop().disconnect)

    async def query(self, sql: str, parameters: Any = None, **options: Any) -> Result:
        """Takes the fields of a ``Query``. Any error comes out as a passing or a lasting fault."""
        query = Query(sql, parameters, **options)
        names = [getattr(self._source.connection, field, None) for field in ("host", "login", "schema")]
        try:
            return await self._run(query)
        except (PassingFault, LastingFault):
            raise
        except Exception as error:
            if query.read_only and errors.is_refused_write(error):
                raise LastingFault(_WRITES_UNSEEN, cure=_WRITES_UNSEEN_CURE) from error
            if (passing := errors.verdict(error, names)) is not None:
                raise _fault(error, passing) from error
            unexplained = error
        # It is the query's own fault if it fails again while the server works.
        try:
            await self._run(Query(trivial_query(self._source.sensor_hook or self._model_hook)))
        except Exception as error:
            raise _fault(unexplained, errors.is_outage(error, names)) from unexplained
        if query.traits.writes:
            raise _fault(unexplained, passing=False) from unexplained
        try:
            return await self._run(query)
        except Exception as error:
            raise _fault(error, bool(errors.verdict(error, names))) from error

    async def _run(self, query: Query) -> Result:
        source = self._source
        async with source.request():
            session = self._idle.pop() if self._idle else self._new_session()
            try:
                if query.traits.writes:  # it gets one attempt, so no connection that may have gone stale
                    await source.in_thread(session.disconnect, asks_airflow=False)
                if session.is_connected:
                    try:
                        return await source.in_thread(session.query, query, asks_airflow=False)
                    except Exception as error:
                        if not errors.verdict(error):  # else the idle connection may have gone stale
                            raise
                return await source.in_thread(session.query, query)
            except asyncio.CancelledError:
                session.abandoned = True
                with suppress(Exception):
                    await asyncio.wait_for(source.in_thread(session.cancel), _CANCEL_TIMEOUT)
                raise
            finally:
                if not session.abandoned and not self._closed:
                    self._idle.append(session)

    def _new_session(self) -> Session:
        if (own := self._source.sensor_hook) is not None:
            return Session(lambda: own, is_users_own=True)
        kind = KeptSession if type(self._model_hook).__name__ in KeptSession.HOOKS else Session
        return kind(self._new_hook)

    def _make_model_hook(self) -> None:
        from airflow.providers.common.sql.hooks.sql import DbApiHook

        connection = self._source.connection
        params = dict(self.dialect.hook_params if self._hook_params is None else self._hook_params)
        if self.dialect.hook_path:
            hook_class = pkgutil.resolve_name(self.dialect.hook_path)
            hook = hook_class(**{hook_class.conn_name_attr: connection.conn_id}, **params)
        else:
            hook = connection.get_hook(hook_params=params)
        if not isinstance(hook, DbApiHook):
            raise LastingFault(f"the connection must be to a database, but its hook is {type(hook).__name__}")
        log_to(hook, _quiet_log)
        self._model_hook = hook
        if self._hook_params is None:
            self.dialect = self.dialect.completed_by(self._new_hook())

    def _new_hook(self) -> Any:
        """Some hooks work only once. Copying an unused one spares the look-ups of its constructor."""
        hook = copy.copy(self._model_hook)
        use_connection(hook, self._source.connection)
        return hook


def _fault(error: Exception, passing: bool) -> Exception:
    if isinstance(error, PassingFault | LastingFault):
        return type(error)(str(error))
    return (PassingFault if passing else LastingFault)(f"{type(error).__name__}: {error}")
