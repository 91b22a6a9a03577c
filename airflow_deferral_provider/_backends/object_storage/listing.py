"""
One listing of a folder, which speaks for all the paths and patterns that are awaited in it.

One listing of a folder serves the plain paths in it, and the patterns that have wildcards only in their last
part. The folder is listed if it has at least 13 awaited paths, or two patterns, or a path and a pattern.

fsspec keeps a whole listing in memory, so a listing is given up after 5 s. If it fails, or costs more than
the requests that it saves, each of those waits sends a request of its own for as long as the client lasts.

If the listing shows an awaited plain path, one more request checks that path, because it may be a folder or a
link. A server such as SFTP may hide files from a listing, so on such a server each plain path always gets its
own request.
"""

from __future__ import annotations

import bisect
import glob
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from airflow_deferral_provider._backends.object_storage import files

#: Prices, in objects listed: of the least that a listing costs, and of asking after one object.
PAGE, QUESTION = 1000, 80
#: fsspec keeps a whole listing in memory, and time is the one limit that all of its stores take.
MAX_SECONDS = 5


def folder_of(path: str) -> str | None:
    """The folder whose listing can speak for a path, if there is one."""
    folder, _, name = path.rpartition("/")
    # Stores differ on what "//", "." and ".." mean.
    if glob.has_magic(folder) or "**" in name or re.search(r"/\.{0,2}/", f"/{path}/"):
        return None
    return folder


def may_pay(paths: Iterable[str]) -> bool:
    return sum(map(_least_price, paths)) > PAGE


def _least_price(path: str) -> int:
    return PAGE if glob.has_magic(path) else QUESTION


class Listing:
    def __init__(self, filesystem: Any, folder: str, was_there: bool) -> None:
        """Blocks."""
        if not filesystem.async_impl:
            raise NotImplementedError("only an asynchronous file system takes a time limit")
        filesystem.invalidate_cache()
        try:
            if "/" in folder and not was_there:  # s3fs looks for a missing folder by listing its parent
                filesystem.info(folder)
            entries = filesystem.ls(folder, detail=True, timeout=MAX_SECONDS)
        except FileNotFoundError:
            entries = []
        finally:
            filesystem.invalidate_cache()  # or it would keep the listing, and answer from it
        self._entries = {entry["name"]: entry for entry in entries}
        if self._entries.get(folder, {}).get("type") == "file":
            raise NotADirectoryError("adlfs lists nothing else where a blob has the folder's name")
        self.is_empty = not entries
        self._names = sorted((_last_part(name), name) for name in self._entries)
        self._plain_names = {part.casefold() for part, _ in self._names}  # some servers ignore case

    def has_paid(self, patterns: Iterable[str]) -> bool:
        """Alone, a pattern lists the names that begin as it does."""
        alone = sum(max(_least_price(each), len(self._range(each))) for each in patterns)
        return len(self._names) <= alone

    def files_at(self, pattern: str) -> Iterator[dict[str, Any]] | None:
        """None for a plain path that is there: it may be a folder or a link, and needs its own check."""
        if not glob.has_magic(pattern):
            return None if _last_part(pattern).casefold() in self._plain_names else iter(())
        matches, names = _matcher(pattern), (self._names[n][1] for n in self._range(pattern))
        return files.among({name: self._entries[name] for name in names if matches(name)})

    def _range(self, pattern: str) -> range:
        start = re.split(r"[\[*?]", _last_part(pattern))[0]
        first = bisect.bisect_left(self._names, (start,))
        return range(first, bisect.bisect_left(self._names, (f"{start}\U0010ffff",), first))


def _last_part(name: str) -> str:
    return name.rstrip("/").rpartition("/")[2]


@lru_cache(maxsize=16384)  # re's own cache holds 512
def _matcher(pattern: str) -> Any:
    from fsspec.utils import glob_translate

    return re.compile(glob_translate(pattern)).match
