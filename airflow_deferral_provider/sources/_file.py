from __future__ import annotations

import errno
import glob
import os
import stat
from collections.abc import Hashable, Iterator, Sequence

from airflow_deferral_provider.sources._answer import Answer, Condition
from airflow_deferral_provider.sources._base import Source
from airflow_deferral_provider.sources._matches import Matches, answer_for

# Whoever writes a folder often opens it to others last, and network file systems come and go.
_PASSING = (errno.EACCES, errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.EMFILE, errno.ENFILE)


class FileSource(Source):
    """Condition: ``{"filepath", "recursive"}`` and the rules of ``Matches``."""

    async def open(self) -> None:
        self._base: str = self.connection.extra_dejson.get("path") or ""

    def batch_key(self, condition: Condition) -> Hashable | None:
        # A walk through a whole tree must not hold up the quick looks.
        return None if condition["recursive"] and "**" in condition["filepath"] else "quick"

    async def check_many(self, conditions: Sequence[Condition]) -> Sequence[Answer | Exception]:
        async with self.request():
            return await self.in_thread(self._look_at_all, conditions)

    def _look_at_all(self, conditions: Sequence[Condition]) -> list[Answer | Exception]:
        results: list[Answer | Exception] = []
        for condition in conditions:
            try:
                results.append(self._look(condition))
            except Exception as error:
                results.append(error)
        return results

    def is_passing(self, error: BaseException) -> bool:
        return (isinstance(error, OSError) and error.errno in _PASSING) or super().is_passing(error)

    def _look(self, condition: Condition) -> Answer:
        pattern = os.path.join(self._base, condition["filepath"])
        matches = Matches(condition)
        for path in _expand(pattern, condition["recursive"]):
            for name, status in _files_at(path):
                matches.add(path, name, status.st_size, status.st_mtime)
                if not condition.get("scan_all"):
                    break
            if matches.enough:
                break
        matches.listed.sort()
        return answer_for(condition, {pattern: matches})


def fixed_part(pattern: str) -> str:
    """The longest leading path that has no wildcard."""
    while glob.has_magic(pattern):
        pattern = os.path.dirname(pattern)
    return pattern or os.curdir


def _expand(pattern: str, recursive: bool) -> Iterator[str]:
    if not glob.has_magic(pattern):
        yield pattern
        return
    # glob takes a folder that it may not read for an empty one.
    try:
        os.scandir(fixed_part(pattern)).close()
    except (FileNotFoundError, NotADirectoryError):
        return
    yield from glob.iglob(pattern, recursive=recursive)


def _files_at(path: str) -> Iterator[tuple[str, os.stat_result]]:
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
                        yield from _files_at(entry.path)
    except (FileNotFoundError, NotADirectoryError):
        return
