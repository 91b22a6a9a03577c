"""Run a command, and kill all that it started once it ends, on SIGTERM, or when the parent dies.

Usage: guard.py PARENT_PID USER COMMAND...  (an empty USER means the current one)

A process group would not do: PostgreSQL and Airflow both put their children in new ones.
"""

import ctypes
import os
import pwd
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

PR_SET_CHILD_SUBREAPER = 36
SIGNALS = {signal.SIGCHLD, signal.SIGTERM, signal.SIGUSR1}


def spawn(user: str, command: list[str]) -> subprocess.Popen[bytes]:
    def prepare() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        if user:
            account = pwd.getpwnam(user)
            os.setgroups([])
            os.setgid(account.pw_gid)
            os.setuid(account.pw_uid)

    # Its own session, because Airflow signals its whole process group.
    return subprocess.Popen(command, preexec_fn=prepare, start_new_session=True)


def watch(parent: int, child: int) -> int:
    """Return the exit status to pass on. SIGUSR1 asks the command to shut down by itself."""
    while os.getppid() == parent:
        received = signal.sigtimedwait(SIGNALS, 0.25)
        if received and received.si_signo == signal.SIGTERM:
            break
        if received and received.si_signo == signal.SIGUSR1:
            os.kill(child, signal.SIGINT)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                return os.waitstatus_to_exitcode(ended[1])
    return 128 + signal.SIGKILL


def kill_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        os.wait()


def main(parent: str, user: str, *command: str) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    # Orphans then become our children instead of init's, so none gets away.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = spawn(user, list(command))
    try:
        return watch(int(parent), child.pid)
    finally:
        kill_descendants()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
