"""Lists files for an asset watcher, each as the fields of an ``Arrival``. Everything here blocks."""

from __future__ import annotations

import hashlib
import math
import os
import threading
import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache

from airflow_deferral_provider._backends.arrivals import Page, Pick
from airflow_deferral_provider._backends.conditions import FileCondition
from airflow_deferral_provider._backends.file.paths import Walk, fixed_part
from airflow_deferral_provider.sources import Answer, Matches


def list_files(pick: Pick, pattern: str, condition: FileCondition, given_up: threading.Event) -> Answer:
    """The answer's details are what a ``FileCursor`` calls a listing."""
    matches, walk = Page(condition, pick), Walk(given_up, goes_on=True)
    root, began = fixed_part(pattern).rstrip(os.sep), time.time()
    folders: dict[str, set[bytes]] = defaultdict(set)

    @cache
    def names_of(folder: str) -> tuple[str, str]:
        inode = os.stat(folder).st_ino
        was_moved = "moved_since" in condition and _was_moved(folder, root, condition["moved_since"])
        # The inode tells a mount from the bare folder that is left in its place.
        return _digest(folder, inode).hex(), f"{inode}\0{folder}" if was_moved else folder

    for path in walk.expand(pattern, condition["recursive"]):
        for name, status in walk.files_at(path):
            with suppress(FileNotFoundError):  # it has just been taken away
                link, (folder, place) = os.lstat(name), names_of(os.path.dirname(name) or os.curdir)
                changed = max(status.st_ctime_ns, link.st_ctime_ns)
                mark = file_mark(name, status.st_size, status.st_mtime_ns, status.st_ino, changed)
                folders[folder].add(mark)
                file = {"path": name, "size": status.st_size, "last_modified": _readable(status.st_mtime)}
                matches.add([max(status.st_ctime, link.st_ctime), file, place, mark], name, 0, math.inf)
    if walk.refusal and not folders and not os.access(root or os.sep, os.R_OK | os.X_OK):
        raise walk.refusal
    note = f"it passes over what it cannot read: {walk.refusal}" if walk.refusal else ""
    return Matches.answer({pattern: matches}, note=note, details=(began, time.time(), dict(folders)))


def file_mark(path: str, size: int, modified: int, inode: int, changed: int) -> bytes:
    """It is stored, and ``FileCursor`` says what it means."""
    return _digest(path, size, modified, inode) + _digest(path, size, modified, "changed", changed)


def _digest(*identity: object) -> bytes:
    return hashlib.blake2b(ascii(identity).encode(), digest_size=6).digest()


def _was_moved(folder: str, root: str, since: float) -> bool:
    """As cursors of version 2 judged it. A rename sets only the change time, and a new file both times."""
    status, parent = os.lstat(folder), os.path.dirname(folder)
    if (os.path.islink(folder) or status.st_ctime_ns > status.st_mtime_ns) and status.st_ctime > since:
        return True
    return len(root) <= len(parent) < len(folder) and bool(parent) and _was_moved(parent, root, since)


def _readable(modified: float) -> str | None:
    try:
        return datetime.fromtimestamp(modified, UTC).isoformat()
    except (ValueError, OverflowError, OSError):  # after the year 9999
        return None
