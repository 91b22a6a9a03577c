"""Sees a poke write files and run programs, and copies the files to another machine."""

from __future__ import annotations

import hashlib
import os
import stat
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

_RUNS_A_PROGRAM = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.exec"}
#: What these do, they do for Python itself or for any user of a library, such as ``uname`` for a user agent.
_HOUSEKEEPERS = {"importlib._bootstrap", "importlib._bootstrap_external", "platform", "ctypes.util", "uuid"}
_NOT_FILES = ("/dev/", "/proc/", "/sys/")


class SavedFile(NamedTuple):
    #: As the poke gave it, so a relative path stays one.
    path: str
    #: Where the poke has begun to append. None if this is the whole file.
    start: int | None
    size: int
    digest: str
    #: None if there was no room for it.
    content: bytes | None
    written_at: float
    mode: int
    #: It was changed in place, as a database is, so it must not replace another machine's.
    is_edited: bool

    def is_here(self) -> bool:
        """As on a disk that both machines share, where somebody may have written it again since."""
        with suppress(OSError):
            if self.start is None and os.path.getmtime(self.path) > self.written_at:
                return True
            return _digest(self.path, self.start, self.size) == self.digest
        return False

    def can_be_put_here(self) -> bool:
        return self.content is not None and not (self.is_edited and os.path.exists(self.path))

    def put_here(self) -> None:
        if self.can_be_put_here() and not self.is_here():
            Path(self.path).parent.mkdir(parents=True, exist_ok=True)
            how, opener = "wb" if self.start is None else "ab", partial(os.open, mode=self.mode)
            with open(self.path, how, opener=opener) as file:
                file.write(self.content or b"")


class _Opened(NamedTuple):
    start: int | None = None
    #: For one that may be changed in place: its time and size before.
    stamp: object = None
    is_edited: bool = False


class Machine:
    """What was done to it."""

    def __init__(self) -> None:
        self._opened: dict[str, _Opened] = {}
        self._folder = os.getcwd()
        #: The first that was run. What it has done cannot be seen.
        self.program: str | None = None

    @property
    def written(self) -> list[str]:
        """A temporary file that is gone again does not count."""
        return [path for path, opened in self._opened.items() if _stamp(path) not in (None, opened.stamp)]

    def saved_files(self, room: int) -> list[SavedFile] | None:
        """None if a whole folder has been moved into place."""
        files = []
        for path in self.written:
            if not os.path.isfile(path):
                return None
            (start, _, is_edited), status = self._opened[path], os.stat(path)
            size, content = max(status.st_size - (start or 0), 0), None
            if size <= room:
                with open(path, "rb") as file:
                    file.seek(start or 0)
                    content, room = file.read(size), room - size
            about = status.st_mtime, stat.S_IMODE(status.st_mode), is_edited
            files.append(SavedFile(path, start, size, _digest(path, start, size), content, *about))
        return files

    def see(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _RUNS_A_PROGRAM:
            command = os.fsdecode(arguments[1 if event == "os.spawn" else 0] or "")
            self.program = self.program or os.path.basename(command.strip().partition(" ")[0])
        elif not isinstance(target := arguments[1 if event == "os.rename" else 0], int):
            path = os.fsdecode(target)
            path = path if os.getcwd() == self._folder else os.path.abspath(path)
            # Libraries keep their caches and credentials in hidden folders of the home.
            if not os.path.abspath(path).startswith((*_NOT_FILES, os.path.expanduser("~/."))):
                self._see_a_write(path, event, arguments[2] if event == "open" else 0)

    def _see_a_write(self, path: str, event: str, flags: int) -> None:
        if event == "open" and os.path.isdir(path):
            return  # tempfile names the folder, and then the file
        if event == "os.rename" or flags & (os.O_TRUNC | os.O_EXCL):
            self._opened[path] = _Opened()
        elif flags & os.O_APPEND:
            self._opened.setdefault(path, _Opened(os.path.getsize(path) if os.path.exists(path) else 0))
        else:
            self._opened.setdefault(path, _Opened(stamp=_stamp(path), is_edited=True))


def _stamp(path: str) -> object:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_mtime_ns, status.st_size
    return None


#: Not a context variable, since a library may write from threads of its own.
_watching: list[Machine] = []


@contextmanager
def watching() -> Iterator[Machine]:
    _add_the_hook()
    _watching.append(machine := Machine())
    try:
        yield machine
    finally:
        _watching.remove(machine)


@cache
def _add_the_hook() -> None:
    sys.addaudithook(_on_audit)  # It cannot be removed again.


def _on_audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watching:
        return
    writes = event in ("os.rename", "sqlite3.connect") or (
        event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    )
    if (writes or event in _RUNS_A_PROGRAM) and not _is_housekeeping():
        for machine in list(_watching):
            with suppress(Exception):  # an error here would be raised in the poke
                machine.see(event, arguments)


def _is_housekeeping() -> bool:
    frames = traceback.walk_stack(sys._getframe())  # noqa: SLF001
    return any(frame.f_globals.get("__name__") in _HOUSEKEEPERS for frame, _ in frames)


def _digest(path: str, start: int | None, size: int) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        file.seek(start or 0)
        while size > 0 and (part := file.read(min(size, 2**20))):
            digest.update(part)
            size -= len(part)
        if start is None:
            digest.update(file.read(1))  # a longer file is another one
    return digest.hexdigest()
