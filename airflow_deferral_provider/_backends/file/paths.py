"""Walks the file system. Everything here blocks."""

from __future__ import annotations

import errno
import fnmatch
import glob
import os
import stat
import threading
from collections.abc import Iterator

#: Nothing is at such a path. The last is a link that leads back to itself.
_NOTHING_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def fixed_part(pattern: str) -> str:
    """The longest leading path that has no wildcard."""
    while glob.has_magic(pattern):
        pattern = os.path.dirname(pattern)
    return pattern or os.curdir


def is_missing(pattern: str) -> bool:
    """True only of a path without wildcards at which there is surely nothing."""
    try:
        os.stat(pattern)
    except OSError as error:
        return error.errno == errno.ENOENT and not glob.has_magic(pattern)
    return False


def nearest_folder(path: str) -> str:
    """The path if it is a folder, else the nearest above it that exists."""
    path = os.path.abspath(path)
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    return path


class Walk:
    """
    Finds what ``glob`` would, but for two things.

    It notes the folders that it may not read, which glob takes for empty. And it does not follow a link into
    a folder that it is already inside, where glob would go round until the path is too long.
    """

    def __init__(self, given_up: threading.Event | None = None, goes_on: bool = False) -> None:
        """:param goes_on: note any error, and not only a refusal, and walk on."""
        self._goes_on = goes_on
        self._given_up = given_up
        self.refusal: OSError | None = None

    def expand(self, pattern: str, recursive: bool) -> Iterator[str]:
        """The paths that match. One whose last part has no wildcard may not exist."""
        if not glob.has_magic(pattern):
            return iter([pattern])
        base, parts = pattern, list[str]()
        while glob.has_magic(base):
            base, part = os.path.split(base)
            parts.insert(0, part)
        return self._expand(base, parts, recursive, frozenset())

    def _expand(
        self, base: str, parts: list[str], recursive: bool, inside: frozenset[object]
    ) -> Iterator[str]:
        if not parts:
            yield base
            return
        part, rest = parts[0], parts[1:]
        if not glob.has_magic(part):
            yield from self._expand(os.path.join(base, part), rest, recursive, inside)
            return
        try:
            spans_folders = recursive and part == "**"
            if spans_folders:
                status = os.stat(base or os.curdir)
                if (identity := (status.st_dev, status.st_ino)) in inside or not stat.S_ISDIR(status.st_mode):
                    return
                if rest or (base and not inside):
                    yield from self._expand(base, rest or [""], recursive, frozenset())
                inside |= {identity}
            for entry in self._entries(base, part):
                path = os.path.join(base, entry.name)
                if not rest:
                    yield path
                if (rest or spans_folders) and self._is_folder(entry):
                    yield from self._expand(path, parts if spans_folders else rest, recursive, inside)
        except OSError as error:
            self._note(error, base)

    def _entries(self, folder: str, wildcard: str) -> Iterator[os.DirEntry[str]]:
        for entry in self._scan(folder or os.curdir):
            is_hidden = entry.name.startswith(".") and not wildcard.startswith(".")
            if not is_hidden and fnmatch.fnmatchcase(entry.name, wildcard):
                yield entry

    def _scan(self, folder: str) -> Iterator[os.DirEntry[str]]:
        with os.scandir(folder) as entries:
            for entry in entries:
                if self._given_up and self._given_up.is_set():
                    raise RuntimeError("nobody awaits this walk any more")
                yield entry

    def _is_folder(self, entry: os.DirEntry[str]) -> bool:
        try:
            return entry.is_dir()
        except OSError as error:
            self._note(error, entry.path)
            return False

    def files_at(self, path: str, enter_link: bool = True) -> Iterator[tuple[str, os.stat_result]]:
        """The file at this path, or the files at any depth in this folder, in which no link is entered."""
        try:
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                yield path, status
            elif stat.S_ISDIR(status.st_mode) and (enter_link or not os.path.islink(path)):
                for entry in self._scan(path):
                    yield from self.files_at(entry.path, enter_link=False)
        except OSError as error:
            self._note(error, path)

    def _note(self, error: OSError, path: str) -> None:
        if isinstance(error, PermissionError) or (self._goes_on and error.errno not in _NOTHING_THERE):
            if "lost+found" not in path.split(os.sep):  # only root may read that, on any volume
                self.refusal = self.refusal or error
        elif error.errno not in _NOTHING_THERE:
            raise error
