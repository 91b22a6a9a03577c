"""All that is said on one channel: to a helper until the file is loaded, and then to its fork."""

from __future__ import annotations

import asyncio
import json
import socket
import time
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, NamedTuple

from airflow_deferral_provider._airflow.dag_files import DagFile
from airflow_deferral_provider._triggerer.helpers.look_ups import LookUps, Message
from airflow_deferral_provider._triggerer.helpers.pool import Helper, Pool, ask_for_a_fork

#: A report may hold a result and files, and grows by a third as it is sealed.
MAX_MESSAGE_BYTES = 16 * 2**20


class Lost(Exception):
    """The process is gone. The message says how, such as "exited with status 3"."""


class Load(NamedTuple):
    file: DagFile
    #: The ids of the DAG and the task to fork for. Without them, the file is only loaded.
    task: tuple[str, str] | None = None
    #: When the wait was deferred. Its worker has seen nothing newer than that.
    since: float = 0.0
    #: No parse from before then will do.
    is_outdated: bool = False

    @property
    def dag(self) -> Hashable:
        return self.file, self.task and self.task[0]


class Conversation:
    """``close`` kills the fork, if that is still running."""

    def __init__(self, pool: Pool, helper: Helper, look_ups: LookUps) -> None:
        self.helper, self.began = helper, time.monotonic()
        self._pool, self._look_ups = pool, look_ups
        self._has_ended_well = False
        try:
            self._channel, self._leash = ask_for_a_fork(helper.requests)
        except OSError:  # too many open files
            pool.give_back(helper)
            raise
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def load(self, load: Load) -> Message:
        helper = self.helper
        imports, helper.imports = helper.imports, []
        helper.loading_since = helper.loading_since if helper.loading else time.monotonic()
        helper.loading.append(load.file)
        try:
            self._streams = await asyncio.open_connection(sock=self._channel, limit=MAX_MESSAGE_BYTES)
            reply = await self._say(load._asdict() | {"imports": imports})
        finally:
            helper.loading.remove(load.file)
            helper.loading_since = time.monotonic()
        helper.has_replied = True
        return reply

    async def poke(self, condition: dict[str, Any], since: float) -> Message:
        self._has_ended_well = False
        reply = await self._say({"poke": condition, "since": since})
        self.helper.imports = reply.get("imports") or self.helper.imports
        self._has_ended_well = True
        return reply

    def close(self) -> None:
        if self._has_ended_well:
            with suppress(OSError):
                self._leash.send(b".")
        self._leash.close()
        if self._streams:
            self._streams[1].transport.abort()
        else:
            self._channel.close()
        self._pool.give_back(self.helper)

    async def _say(self, message: Message) -> Message:
        assert self._streams is not None
        (reader, writer), since = self._streams, message["since"]
        while True:
            writer.write(json.dumps(message).encode() + b"\n")
            try:
                reply = dict(json.loads(await reader.readuntil()))
            except (ValueError, TypeError, asyncio.LimitOverrunError):
                raise Lost("sent a message that is garbled or too long") from None
            except (EOFError, OSError):
                raise Lost(await self._how_it_ended()) from None
            if "ask" not in reply:
                return reply
            message = await self._look_ups.answer(reply["ask"], reply["max_age"], since)

    async def _how_it_ended(self) -> str:
        if reason := await _read(self._leash):
            return reason
        self._pool.retire(self.helper)  # it would have said, if it were alive
        return await _read(self.helper.leash) or "ended"


async def _read(leash: socket.socket) -> str:
    with suppress(OSError), leash.dup() as own:  # other conversations may be waiting for a helper's leash
        return (await asyncio.wait_for(asyncio.get_running_loop().sock_recv(own, 200), 5)).decode()
    return ""
