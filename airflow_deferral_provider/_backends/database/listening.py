"""LISTENs on PostgreSQL through asyncpg, which needs no thread. Queries go through the connection's hook."""

from __future__ import annotations

import asyncio
import os
import ssl
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider.sources import LastingFault

if TYPE_CHECKING:
    from airflow_deferral_provider.sources import Source, Topics

_SERVER_SETTINGS = ("application_name", "options")
_UNDERSTOOD = (
    *_SERVER_SETTINGS,
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "sslpassword",
    "target_session_attrs",
)
#: Options of libpq or the hook that asyncpg can do without.
_IGNORED = ("connect_timeout", "keepalives", "tcp_user_timeout", "client_encoding", "cursor", "sqlalchemy_")
_CLOSE_TIMEOUT = 2.0
#: A listening connection that the network has dropped in silence is found out by a ping.
PING_INTERVAL = 15.0


async def listen(source: Source, topics: Topics) -> None:
    def heard(connection: Any, pid: int, channel: str, payload: str) -> None:
        topics.notify(channel)

    extra = source.connection.extra_dejson
    for name, value in extra.items():
        if value and name not in _UNDERSTOOD and not name.startswith(_IGNORED):
            raise LastingFault(f"asyncpg, which listens, does not support the connection's extra {name!r}")
    await source.require_modules("airflow-deferral-provider[postgres]", "asyncpg")
    tls_choices = await source.in_thread(_tls_choices, extra)
    connection = await asyncio.wait_for(_connect(source.connection, extra, tls_choices), PING_INTERVAL)
    channels: set[str] = set()
    try:
        with topics.follow() as changes:
            connection.add_termination_listener(lambda _: changes.set())
            while not connection.is_closed():
                wanted = topics.current()
                async with asyncio.timeout(PING_INTERVAL):
                    for channel in channels - wanted:
                        await connection.remove_listener(channel, heard)
                    for channel in wanted - channels:
                        await connection.add_listener(channel, heard)
                        topics.notify(channel)
                channels = wanted
                if not await changes.within(PING_INTERVAL):
                    await connection.execute("SELECT", timeout=PING_INTERVAL)
    finally:
        await _disconnect(connection)


async def _connect(connection: Any, extra: dict[str, Any], tls_choices: list[Any]) -> Any:
    import asyncpg

    arguments = {
        "host": connection.host.split(",") if connection.host else None,
        "port": connection.port,
        "user": connection.login or None,
        "password": connection.password or None,
        "database": connection.schema or None,
        "server_settings": {name: extra[name] for name in _SERVER_SETTINGS if extra.get(name)},
        "target_session_attrs": extra.get("target_session_attrs") or None,
        "statement_cache_size": 0,  # named statements break behind PgBouncer
    }
    for tls in tls_choices[:-1]:
        try:
            return await asyncpg.connect(ssl=tls, **arguments)
        except asyncpg.InvalidPasswordError:
            raise
        except (asyncpg.InvalidAuthorizationSpecificationError, ConnectionError) as error:
            if isinstance(error, ConnectionError) and "rejected SSL upgrade" not in str(error):
                raise
    return await asyncpg.connect(ssl=tls_choices[-1], **arguments)


async def _disconnect(connection: Any) -> None:
    try:
        with suppress(Exception):
            await asyncio.wait_for(connection.close(), _CLOSE_TIMEOUT)
    finally:
        connection.terminate()


def _tls_choices(extra: dict[str, Any]) -> list[Any]:
    """What to try, in order, for libpq's ``sslmode``. asyncpg would read the certificates on the loop."""

    def option(name: str, default_file: str | None = None) -> Any:
        default = default_file and os.path.expanduser(f"~/.postgresql/{default_file}")
        given = extra.get(name) or os.environ.get(f"PG{name.upper()}")
        return given or (default if default and os.path.exists(default) else None)

    mode = option("sslmode") or "prefer"
    if mode not in ("disable", "allow", "prefer", "require", "verify-ca", "verify-full"):
        raise ValueError(f"invalid sslmode: {mode}")
    if mode == "disable":
        return [False]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "verify-full"
    root = option("sslrootcert", "root.crt")
    if not (mode.startswith("verify") or (mode == "require" and root)):
        context.verify_mode = ssl.CERT_NONE
    elif root in (None, "system"):
        context.load_default_certs()
    else:
        context.load_verify_locations(root)
    if certificate := option("sslcert", "postgresql.crt"):
        context.load_cert_chain(
            certificate, option("sslkey", "postgresql.key"), extra.get("sslpassword") or ""
        )
    choices: dict[str, list[Any]] = {"allow": [False, context], "prefer": [context, False]}
    return choices.get(mode, [context])
