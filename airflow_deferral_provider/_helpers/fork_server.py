"""
The process that forks helpers, so that they share one import of Airflow. It runs no DAG's code.

For each helper the triggerer sends two sockets. The helper talks on the *channel*. The fork server keeps the
*leash*: it kills the helper when the triggerer's end closes, and otherwise says there why the helper ended.
"""

from __future__ import annotations

import ctypes
import gc
import json
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

#: Seconds between looks at the helpers' memory, and at whether the triggerer is still there.
TICK = 0.5
_PR_SET_PDEATHSIG = 1

Serve = Callable[[socket.socket], None]


class ForkServer:
    def __init__(self, triggerer: int, max_mib: float, serve: Serve) -> None:
        self._triggerer = triggerer
        self._max_mib = max_mib
        self._serve = serve
        self._requests = socket.socket(fileno=os.dup(0))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        #: By their leashes. A helper is reaped only as it leaves here, so its id is never another's.
        self._helpers: dict[socket.socket, psutil.Process] = {}

    def run(self) -> None:
        try:
            while os.getppid() == self._triggerer:
                readable, _, _ = select.select([self._requests, *self._helpers], [], [], TICK)
                for leash, helper in list(self._helpers.items()):
                    if leash in readable or helper.status() == psutil.STATUS_ZOMBIE:
                        self._end(leash)
                    elif self._uses_too_much(helper):
                        self._end(leash, f"used more than {self._max_mib:g} MiB")
                if self._requests in readable and not self._take_request():
                    return
        finally:
            for leash in list(self._helpers):
                self._end(leash)

    def _uses_too_much(self, helper: psutil.Process) -> bool:
        with suppress(psutil.Error):
            return bool(helper.memory_info().rss > self._max_mib * 2**20)
        return False

    def _take_request(self) -> bool:
        _, descriptors, _, _ = socket.recv_fds(self._requests, 1, 2)
        if not descriptors:
            return False
        channel, leash = (socket.socket(fileno=descriptor) for descriptor in descriptors)
        fork_server = os.getpid()
        if (pid := os.fork()) == 0:
            try:
                for other in (self._requests, leash, *self._helpers):
                    other.close()
                channel.set_inheritable(False)
                _set_apart(fork_server)
                self._serve(channel)
            finally:
                os._exit(0)
        with suppress(OSError):
            os.setpgid(pid, pid)
        channel.close()
        self._helpers[leash] = psutil.Process(pid)
        return True

    def _end(self, leash: socket.socket, reason: str = "") -> None:
        """Kill a helper, and what it has started."""
        helper, children = self._helpers.pop(leash), []
        pid = helper.pid
        with suppress(psutil.Error):
            children = helper.children(recursive=True)  # Airflow's own put theirs in new sessions
        for child in children:
            with suppress(psutil.Error):
                child.kill()
        for kill in (os.killpg, os.kill):
            with suppress(OSError):
                kill(pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        how = f"exited with status {status}" if status >= 0 else f"died ({signal.strsignal(-status)})"
        with leash, suppress(OSError):
            leash.send((reason or how).encode())


def _set_apart(fork_server: int) -> None:
    """A helper yields the CPU, is the first to go when memory runs out, and dies with the fork server."""
    os.setpgid(0, 0)
    os.nice(5)
    if sys.platform == "linux":
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != fork_server:
        os._exit(0)


def _warm_up() -> Serve:
    """An error is kept for the helpers to report, since nobody reads this process's output."""
    try:
        from airflow_deferral_provider._helpers import helper

        return helper.warm_up()
    except Exception as error:
        report = json.dumps({"unable": f"{type(error).__name__}: {error}"}).encode()

        def refuse(channel: socket.socket) -> None:
            channel.makefile("rb").readline()
            channel.sendall(report + b"\n")

        return refuse


if __name__ == "__main__":
    serve = _warm_up()
    gc.freeze()  # or each helper's first collection would copy every page that it shares
    ForkServer(int(sys.argv[1]), float(sys.argv[2]), serve).run()
    os._exit(0)
