"""The triggerer's hold on its helper processes."""

from __future__ import annotations

import asyncio
import json
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from airflow_deferral_provider._airflow.dag_files import DagFile
from airflow_deferral_provider._airflow.helper_process import ENVIRONMENT
from airflow_deferral_provider._checks.threads import off_the_loop

#: A helper that has had nothing to do for this long goes, and the fork server goes with the last.
MAX_IDLE = 150.0
_FORK_SERVER = "airflow_deferral_provider._helpers.fork_server"
MAX_MESSAGE_BYTES = 4 * 2**20


class Lost(Exception):
    """The helper is gone. The message says how, such as "exited with status 3"."""


class Helper:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, leash: socket.socket, file: DagFile
    ) -> None:
        self._reader, self._writer, self._leash = reader, writer, leash
        #: It serves one version of one bundle, since their modules have the same names as another's.
        self.bundle = file.bundle, file.version
        #: Those that it has been given before.
        self.files: set[DagFile] = set()

    def send(self, message: dict[str, Any]) -> None:
        self._writer.write(json.dumps(message).encode() + b"\n")

    async def receive(self) -> dict[str, Any]:
        try:
            return dict(json.loads(await self._reader.readuntil()))
        except (ValueError, TypeError, asyncio.LimitOverrunError):
            raise Lost("sent a message that is garbled or too long") from None
        except (EOFError, OSError):
            reason = b""
            with suppress(OSError):
                reason = await asyncio.get_running_loop().sock_recv(self._leash, 200)
            raise Lost(reason.decode() or "ended") from None

    def end(self) -> None:
        self._leash.close()
        self._writer.transport.abort()


class Pool:
    """Its callers take at most ``size`` helpers at a time."""

    def __init__(self, size: int, max_mib: float) -> None:
        self._size = size
        self._max_mib = max_mib
        self._fork_server: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._starting = asyncio.Lock()
        #: Each with the timer that ends it, and the one that has been idle longest first.
        self._idle: dict[Helper, asyncio.TimerHandle] = {}
        self._busy = 0
        self._ending: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def helper(self, file: DagFile, *, new: bool = False) -> AsyncIterator[Helper]:
        """A helper that is left by an exception, or by a cancellation, is killed."""
        self._busy += 1
        helper = None if new else self._take_idle(file)
        try:
            helper = helper or await self._fork(file)
            yield helper
        except BaseException:
            if helper:
                helper.end()
            raise
        else:
            helper.files.add(file)
            self._idle[helper] = asyncio.get_running_loop().call_later(MAX_IDLE, self._retire, helper)
        finally:
            self._busy -= 1

    async def close(self) -> None:
        for helper in list(self._idle):
            self._retire(helper)
        self._end_fork_server()
        await asyncio.gather(*self._ending)

    def _take_idle(self, file: DagFile) -> Helper | None:
        fit = [helper for helper in reversed(self._idle) if helper.bundle == (file.bundle, file.version)]
        if helper := max(fit, key=lambda helper: file in helper.files, default=None):
            self._idle.pop(helper).cancel()
        return helper

    def _retire(self, helper: Helper) -> None:
        self._idle.pop(helper).cancel()
        helper.end()
        if not self._idle and not self._busy:
            self._end_fork_server()

    async def _fork(self, file: DagFile) -> Helper:
        while self._idle and len(self._idle) + self._busy > self._size:
            self._retire(next(iter(self._idle)))
        async with self._starting:
            if self._fork_server is None or self._fork_server[0].poll() is not None:
                self._end_fork_server()
                self._fork_server = await off_the_loop(self._start_fork_server)
            requests = self._fork_server[1]
        (channel, its_channel), (leash, its_leash) = socket.socketpair(), socket.socketpair()
        # A fork server that has just died shows as a lost helper.
        with its_channel, its_leash, suppress(OSError):
            socket.send_fds(requests, [b"."], [its_channel.fileno(), its_leash.fileno()])
        leash.setblocking(False)
        return Helper(*await asyncio.open_connection(sock=channel, limit=MAX_MESSAGE_BYTES), leash, file)

    def _start_fork_server(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        requests, its_requests = socket.socketpair()
        command = [sys.executable, "-P", "-m", _FORK_SERVER, str(os.getpid()), str(self._max_mib)]
        env = {**os.environ, **ENVIRONMENT, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        with its_requests:
            # A session of its own keeps the triggerer's signals from it, so that it lives to end the helpers.
            process = subprocess.Popen(
                command,
                env=env,
                stdin=its_requests.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        requests.setblocking(False)
        return process, requests

    def _end_fork_server(self) -> None:
        if self._fork_server:
            (process, requests), self._fork_server = self._fork_server, None
            requests.close()
            task = asyncio.create_task(off_the_loop(_reap, process))
            self._ending.add(task)
            task.add_done_callback(self._ending.discard)


def _reap(process: subprocess.Popen[bytes]) -> None:
    with suppress(subprocess.TimeoutExpired):
        process.wait(2)
    process.kill()  # it may still be importing
    process.wait()
