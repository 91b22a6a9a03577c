"""Hears of the awaited keys, and no others, from one Redis server. Never changes its configuration."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow_deferral_provider.sources import Topics

log = logging.getLogger(__name__)

#: A connection that the network has dropped in silence is found out by a ping.
PING_INTERVAL = 15.0
_INVALIDATIONS = b"__redis__:invalidate"
_KEYS_AT_ONCE = 500


class Listener:
    """
    Uses keyspace notifications where they are on, and client tracking otherwise.

    Tracking takes a second connection, which reads each key once: the server then tells the first when
    that key changes, even if it did not exist.
    """

    def __init__(self, server: Any, topics: Topics, owns: Callable[[str], bool]) -> None:
        """``server`` is a connection pool or a cluster's node; ``owns`` says which keys live there."""
        self._subscriber = server.connection_class(**server.connection_kwargs)
        self._tracker = server.connection_class(**server.connection_kwargs)
        self._channel = f"__keyspace@{int(server.connection_kwargs.get('db', 0))}__:".encode()
        self._topics = topics
        self._owns = owns
        #: Keys whose next change the server will announce.
        self._armed: set[str] = set()

    async def run(self) -> None:
        try:
            async with asyncio.timeout(PING_INTERVAL):
                notifies = await self._notifications_are_on()
                tracking = not notifies and await self._start_tracking()
            if not notifies and not tracking:
                _warn_once(self._subscriber.host, self._subscriber.port, notifies is None)
            with self._topics.follow() as changes:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._receive(changes))
                    tasks.create_task(self._keep_armed(changes, tracking))
        finally:
            for connection in (self._subscriber, self._tracker):
                await connection.disconnect(nowait=True)

    async def _notifications_are_on(self) -> bool | None:
        """None if the server will not say."""
        reply = await _ask(self._subscriber, "CONFIG", "GET", "notify-keyspace-events")
        return set(b"KA") <= set(reply[1]) if reply else None

    async def _start_tracking(self) -> bool:
        """If the server refuses, notifications are worth a try: a managed one may refuse CONFIG too."""
        client_id = await _ask(self._subscriber, "CLIENT", "ID")
        if client_id and await _ask(self._tracker, "CLIENT", "TRACKING", "ON", "REDIRECT", client_id):
            await self._subscriber.send_command("SUBSCRIBE", _INVALIDATIONS)
            await self._subscriber.read_response()
            return True
        await self._tracker.disconnect()
        return False

    async def _keep_armed(self, changes: Any, tracking: bool) -> None:
        now, ping_at = asyncio.get_running_loop().time, 0.0
        while True:
            wanted = self._topics.current()
            new, old = [key for key in wanted - self._armed if self._owns(key)], list(self._armed - wanted)
            self._armed = self._armed.intersection(wanted).union(new)
            async with asyncio.timeout(2 * PING_INTERVAL):
                await (self._track(new) if tracking else self._subscribe(new, old))
                if now() >= ping_at:
                    ping_at = now() + PING_INTERVAL
                    await self._subscriber.send_command("PING")
                    if tracking:
                        await _ask(self._tracker, "PING")
            await changes.within(ping_at - now())

    async def _track(self, keys: list[str]) -> None:
        for part in _parts(keys):
            await self._tracker.send_packed_command(
                self._tracker.pack_commands([("EXISTS", key) for key in part])
            )
            for key in part:
                await _reply(self._tracker)
                self._topics.notify(key)

    async def _subscribe(self, new: list[str], old: list[str]) -> None:
        for command, keys in (("SUBSCRIBE", new), ("UNSUBSCRIBE", old)):
            for part in _parts(keys):
                await self._subscriber.send_command(command, *(self._channel + key.encode() for key in part))

    async def _receive(self, changes: Any) -> None:
        while True:
            async with asyncio.timeout(2 * PING_INTERVAL):
                reply = await self._subscriber.read_response()
            if not isinstance(reply, list) or reply[0] not in (b"subscribe", b"message"):
                continue
            if reply[1] != _INVALIDATIONS:
                self._topics.notify(reply[1].removeprefix(self._channel).decode())
            else:
                # No keys means a flush. Tracking tells of a key only once, so each is armed again.
                for key in [key.decode() for key in reply[2]] if reply[2] else list(self._armed):
                    self._armed.discard(key)
                    self._topics.notify(key)
                changes.set()
            await asyncio.sleep(0)  # reading from a full buffer never yields


@cache
def _warn_once(host: str, port: int, may_be_on: bool) -> None:
    log.warning(
        "A Redis server refuses CLIENT TRACKING, and %s. Without either it is only polled, and a "
        "short-lived key can be missed. Allow the CLIENT command, or set notify-keyspace-events to KA.",
        "will not say whether keyspace notifications are on"
        if may_be_on
        else "keyspace notifications are off",
    )


def _parts(keys: list[str]) -> Iterator[list[str]]:
    return (keys[start : start + _KEYS_AT_ONCE] for start in range(0, len(keys), _KEYS_AT_ONCE))


async def _ask(connection: Any, *command: Any) -> Any:
    await connection.send_command(*command)
    return await _reply(connection)


async def _reply(connection: Any) -> Any:
    """None if the server refused the command."""
    from redis.exceptions import ResponseError

    try:
        return await connection.read_response()
    except ResponseError:
        return None
