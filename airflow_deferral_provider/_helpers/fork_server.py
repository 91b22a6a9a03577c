"""
Forks a child for each request, and ends it. The first process does so for helpers, and a helper for pokes.

A request is two sockets. The child talks on the *channel*. The server keeps the *leash*: it kills the child
when the triggerer's end closes, and otherwise says there why the child ended.
"""

from __future__ import annotations

import ctypes
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from airflow_deferral_provider._helpers import container

#: Seconds between looks at the children's memory, and at whether the parent is still there.
TICK = 0.5
#: In a container, memory must be seen to run short before it has run out.
QUICK_TICK = 0.02
_PR_SET_PDEATHSIG = 1
_LIBC = ctypes.CDLL(None)

#: Runs in the server, and is given the channel. Returns what the child is to run, if there is to be one.
Prepare = Callable[[socket.socket], Callable[[], object] | None]


class ForkServer:
    def __init__(
        self, requests: socket.socket, max_mib: float, prepare: Prepare, *, last_resort: bool = False
    ) -> None:
        """:param last_resort: its children have children of their own, which go first if memory is short."""
        self._requests = requests
        self._max_mib = max_mib
        self._prepare = prepare
        self._share_of_the_reserve = 0.5 if last_resort else 1.0
        #: By their leashes. A child is reaped only as it leaves here, so its id is never another's.
        self._children: dict[socket.socket, psutil.Process] = {}

    def run(self, parent: int | None = None) -> None:
        parent, look_at, has_a_limit = parent or os.getppid(), 0.0, container.spare_mib() is not None
        try:
            while os.getppid() == parent:
                tick = QUICK_TICK if has_a_limit and self._children else TICK
                readable, _, _ = select.select([self._requests, *self._children], [], [], tick)
                for leash in self._children.keys() & readable:
                    self._end(leash)
                if has_a_limit:
                    self._keep_within_the_container()
                if time.monotonic() >= look_at:
                    look_at = time.monotonic() + TICK
                    self._look_at_the_children()
                if self._requests in readable and not self._take_request():
                    return
        finally:
            for leash in list(self._children):
                self._end(leash)

    def _look_at_the_children(self) -> None:
        for leash, child in list(self._children.items()):
            if child.status() == psutil.STATUS_ZOMBIE:
                self._end(leash)
            elif _mib_of(child) > self._max_mib:
                self._end(leash, f"used more than {self._max_mib:g} MiB")

    def _keep_within_the_container(self) -> None:
        if self._children and (container.spare_mib(self._share_of_the_reserve) or 0) < 0:
            largest = max(self._children, key=lambda leash: _mib_of(self._children[leash]))
            self._end(largest, f"was ended, because {container.TOO_FULL}")

    def _take_request(self) -> bool:
        _, descriptors, _, _ = socket.recv_fds(self._requests, 1, 2)
        if not descriptors:
            return False
        channel, leash = (socket.socket(fileno=descriptor) for descriptor in descriptors)
        for each in (channel, leash):
            each.set_inheritable(False)
        with channel:
            serve = None
            with suppress(OSError):  # the triggerer has lost interest
                serve = self._prepare(channel)
            if serve is None:
                leash.close()
            else:
                self._children[leash] = self._fork(serve, leash)
        return True

    def _fork(self, serve: Callable[[], object], leash: socket.socket) -> psutil.Process:
        server = os.getpid()
        if (pid := os.fork()) == 0:
            try:
                for other in (self._requests, leash, *self._children):
                    other.close()
                os.setpgid(0, 0)
                if sys.platform == "linux":
                    _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
                if os.getppid() == server:
                    serve()
            finally:
                os._exit(0)
        with suppress(OSError):
            os.setpgid(pid, pid)
        return psutil.Process(pid)

    def _end(self, leash: socket.socket, reason: str = "") -> None:
        """Kill a child, and what it has started."""
        child, has_ended_well = self._children.pop(leash), False
        with suppress(OSError):
            has_ended_well = bool(leash.recv(1, socket.MSG_DONTWAIT))
        if not has_ended_well:  # looking for them costs more than a poke
            with suppress(psutil.Error):
                for descendant in child.children(recursive=True):  # Airflow's own put theirs in new sessions
                    with suppress(psutil.Error):
                        descendant.kill()
        for kill in (os.killpg, os.kill):
            with suppress(OSError):
                kill(child.pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1])
        how = f"exited with status {status}" if status >= 0 else f"died ({signal.strsignal(-status)})"
        with leash, suppress(OSError):
            leash.send((reason or how).encode())


def _mib_of(process: psutil.Process) -> float:
    with suppress(psutil.Error):
        return float(process.memory_info().rss / 2**20)
    return 0.0
