"""Child processes that never outlive us, free ports, and waiting for a state."""

import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

T = TypeVar("T")
HOST = "127.0.0.1"


def free_port() -> int:
    """Pick a port below the kernel's own range, so that no client takes it while its server is down."""
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, port))
            return port


def wait_for(check: Callable[[], T | None], what: str, timeout: float = 60, interval: float = 0.05) -> T:
    """Return the first true value of `check()`."""
    deadline = time.monotonic() + timeout
    while not (value := check()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout:g} s for {what}")
        time.sleep(interval)
    return value


class Process:
    """A command and everything that it starts, with the output appended to `log`."""

    def __init__(
        self, command: Sequence[object], log: Path, env: Mapping[str, str] | None = None, user: str = ""
    ) -> None:
        self.log = log
        guard = [sys.executable, "-I", Path(__file__).with_name("guard.py"), os.getpid(), user]
        with log.open("ab") as output:
            # A new session keeps Ctrl-C from the guard, which has to clean up after it.
            self._guard = subprocess.Popen(
                [str(part) for part in (*guard, *command)],
                cwd=log.parent,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    @property
    def running(self) -> bool:
        return self._guard.poll() is None

    def tree(self) -> list[psutil.Process]:
        """The command's process, then its descendants."""
        return psutil.Process(self._guard.pid).children(recursive=True)

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def assert_running(self) -> None:
        if not self.running:
            raise RuntimeError(f"{self.log.stem} has exited:\n{self.output()[-4000:]}")

    def finish(self, timeout: float = 180) -> str:
        """Wait for the command to succeed, and return its output."""
        try:
            status = self._guard.wait(timeout)
        finally:
            self.kill()
        if status:
            raise RuntimeError(f"{self.log.stem} exited with {status}:\n{self.output()[-4000:]}")
        return self.output()

    def stop(self, grace: float = 20) -> None:
        """Interrupt the command as Ctrl-C would, and kill what is left after `grace` seconds."""
        self._guard.send_signal(signal.SIGUSR1)
        with suppress(subprocess.TimeoutExpired):
            self._guard.wait(grace)
        self.kill()

    def kill(self) -> None:
        """SIGKILL the whole tree, and return once it is gone."""
        self._guard.terminate()
        self._guard.wait()
