"""The triggerer's hold on its helper processes."""

from __future__ import annotations

import asyncio
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress

from airflow_deferral_provider._airflow.dag_files import DagFile
from airflow_deferral_provider._airflow.helper_process import ENVIRONMENT
from airflow_deferral_provider._checks.threads import off_the_loop

#: A helper that has had nothing to do for this long goes, and the fork server goes with the last.
MAX_IDLE = 150.0
#: No parse is used for longer. A DAG may depend on a Variable, or its bundle may have changed.
LIFETIME = 300.0
#: A helper that has been loading one file for this long gets no pokes of other files meanwhile.
SLOW_LOAD = 3.0
_FORK_SERVER = "airflow_deferral_provider._helpers"


def ask_for_a_fork(requests: socket.socket) -> tuple[socket.socket, socket.socket]:
    """The channel and the leash of a new child. If its parent has just died, both are closed."""
    (channel, its_channel), (leash, its_leash) = socket.socketpair(), socket.socketpair()
    with its_channel, its_leash, suppress(OSError):
        socket.send_fds(requests, [b"."], [its_channel.fileno(), its_leash.fileno()])
    for each in (channel, leash):
        each.setblocking(False)
    return channel, leash


class Helper:
    def __init__(self, fork_server: socket.socket, file: DagFile, *, is_shared: bool) -> None:
        self.requests, self.leash = ask_for_a_fork(fork_server)
        #: It serves one version of one bundle, since their modules have the same names as another's.
        self.bundle = file.bundle, file.version
        self.is_shared = is_shared
        #: Those that it has been given, and those that need other modules than it has.
        self.files: set[DagFile] = set()
        self.unfit_for: set[DagFile] = set()
        #: The files that it has been asked to load, in order, and since when it has been at the first.
        self.loading: list[DagFile] = []
        self.loading_since = self.born = time.monotonic()
        self.has_replied = False
        #: Libraries that its pokes have imported, and that it is to import itself.
        self.imports: list[str] = []
        self.users = 0

    def is_busy_with_another(self, file: DagFile) -> bool:
        is_slow = self.has_replied and time.monotonic() > self.loading_since + SLOW_LOAD
        return bool(self.loading) and self.loading[0] != file and is_slow


class Pool:
    """A helper does not wait for its pokes, so one is often enough. There are at most ``size`` to take."""

    def __init__(self, size: int, max_mib: float) -> None:
        self._size = size
        self._max_mib = max_mib
        self._fork_server: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._starting = asyncio.Lock()
        #: Each with the timer that retires it, and the one that was taken longest ago first.
        self._in_service: dict[Helper, asyncio.TimerHandle] = {}
        #: With those that are retired, but still have pokes running.
        self._alive: set[Helper] = set()
        self._ending: set[asyncio.Task[None]] = set()

    async def take(self, file: DagFile, *, alone: bool = False) -> Helper:
        """Call ``give_back`` for it. With ``alone``, it serves no other file."""
        async with self._starting:
            if self._fork_server is None or self._fork_server[0].poll() is not None:
                self._retire_all()
                self._end_fork_server()
                self._fork_server = await off_the_loop(self._start_fork_server)
            requests = self._fork_server[1]
        if (helper := self._choose(file, alone)) is None:
            self._alive.add(helper := Helper(requests, file, is_shared=not alone))
            while len(self._in_service) >= self._size:
                self.retire(next(iter(self._in_service)))
        else:
            self._in_service.pop(helper).cancel()
        seconds = min(MAX_IDLE, helper.born + LIFETIME - time.monotonic())
        self._in_service[helper] = asyncio.get_running_loop().call_later(seconds, self.retire, helper)
        helper.users += 1
        helper.files.add(file)
        return helper

    def give_back(self, helper: Helper) -> None:
        helper.users -= 1
        self._end_if_done(helper)

    def retire(self, helper: Helper) -> None:
        """It is not taken again, and ends with its last poke."""
        if timer := self._in_service.pop(helper, None):
            timer.cancel()
            self._end_if_done(helper)

    async def close(self) -> None:
        self._retire_all()
        if not self._alive:
            self._end_fork_server()
        await asyncio.gather(*self._ending)

    def _retire_all(self) -> None:
        for helper in list(self._in_service):
            self.retire(helper)

    def _choose(self, file: DagFile, alone: bool) -> Helper | None:
        fit = [
            helper
            for helper in self._in_service
            if helper.bundle == (file.bundle, file.version)
            and file not in helper.unfit_for
            and ((helper.is_shared and not alone) or helper.files == {file})
        ]
        free = [helper for helper in fit if not helper.is_busy_with_another(file)]
        candidates = free or (fit if len(self._in_service) >= self._size else [])
        return max(candidates, key=lambda helper: (file in helper.files, -len(helper.loading)), default=None)

    def _end_if_done(self, helper: Helper) -> None:
        if helper.users or helper in self._in_service:
            return
        helper.leash.close()
        helper.requests.close()
        self._alive.discard(helper)
        is_replaced_at_once = time.monotonic() >= helper.born + LIFETIME
        asyncio.get_running_loop().call_later(MAX_IDLE if is_replaced_at_once else 1.0, self._end_if_unused)

    def _end_if_unused(self) -> None:
        if not self._alive and not self._starting.locked():
            self._end_fork_server()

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
