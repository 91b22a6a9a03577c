"""Walks the file system. Everything here blocks."""

from __future__ import annotations

import glob
import os
import stat
from collections.abc import Iterator


def fixed_part(pattern: str) -> str:
    """The longest leading path that has no wildcard."""
    while glob.has_magic(pattern):
        pattern = os.path.dirname(pattern)
    return pattern or os.curdir


def nearest_folder(path: str) -> str:
    """The path if it is a folder, else the nearest above it that exists."""
    path = os.path.abspath(path)
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    return path


def expand(pattern: str, recursive: bool) -> Iterator[str]:
    if not glob.has_magic(pattern):
        yield pattern
        return
    # glob takes a folder that it may not read for an empty one.
    try:
        os.scandir(fixed_part(pattern)).close()
    except (FileNotFoundError, NotADirectoryError):
        return
    yield from glob.iglob(pattern, recursive=recursive)


def files_at(path: str) -> Iterator[tuple[str, os.stat_result]]:
    """The file at this path, or the files at any depth in this folder."""
    try:
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            yield path, status
        elif stat.S_ISDIR(status.st_mode):
            with os.scandir(path) as entries:
                for entry in entries:
                    # Links to folders are not followed, nor is a lost+found that only root may read.
                    if entry.is_file() or (entry.is_dir(follow_symlinks=False) and os.access(entry, os.R_OK)):
                        yield from files_at(entry.path)
    except (FileNotFoundError, NotADirectoryError):
        return
