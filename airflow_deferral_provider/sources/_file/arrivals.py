"""Lists files for an asset watcher, each as ``[time of arrival, file, place]``. Everything here blocks."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache

from airflow_deferral_provider.sources import Answer, Condition, Matches
from airflow_deferral_provider.sources._file.paths import Walk, fixed_part


def look(pattern: str, condition: Condition, walk: Walk) -> Answer:
    """The answer's details are the names of all places, which tell a folder that has been moved in."""
    matches, places, root = Matches(condition), set[str](), fixed_part(pattern).rstrip(os.sep)

    @cache
    def was_moved(folder: str) -> bool:
        # A rename sets only the change time, whereas a new file inside sets the modification time too.
        status = os.lstat(folder)
        is_moved = os.path.islink(folder) or status.st_ctime_ns > status.st_mtime_ns
        if is_moved and status.st_ctime > condition["newer_than"]:
            return True
        parent = os.path.dirname(folder)
        return len(root) <= len(parent) < len(folder) and bool(parent) and was_moved(parent)

    @cache
    def place_of(folder: str) -> str:
        # The inode tells a folder from the one that it has replaced. It counts only after a move, because
        # some file systems deal inodes out afresh at each mount.
        by_inode = f"{os.stat(folder).st_ino}\0{folder}"
        places.update((folder, by_inode))
        return by_inode if was_moved(folder) else folder

    for path in walk.expand(pattern, condition["recursive"]):
        for name, status in walk.files_at(path):
            with suppress(FileNotFoundError):  # it has just been taken away
                # A file that is moved in can keep an old modification time, but not an old change time.
                arrived = max(status.st_ctime, os.lstat(name).st_ctime)
                file = {"path": name, "size": status.st_size, "last_modified": _readable(status.st_mtime)}
                matches.add([arrived, file, place_of(os.path.dirname(name) or os.curdir)], name, 0, math.inf)
    if walk.refusal and not places and not os.access(root or os.sep, os.R_OK | os.X_OK):
        raise walk.refusal
    note = f"it passes over what it cannot read: {walk.refusal}" if walk.refusal else ""
    return Matches.answer({pattern: matches}, note=note, details=places)


def _readable(modified: float) -> str | None:
    try:
        return datetime.fromtimestamp(modified, UTC).isoformat()
    except (ValueError, OverflowError, OSError):  # after the year 9999
        return None
