"""
Looks for files.

Relative paths are checked in one trip to a thread. Absolute paths share a trip only if they share their first
two folders, so that a hung mount delays few other waits. A recursive pattern goes alone, and so does a path
that has hung before.
"""

from __future__ import annotations

import errno
import os
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider._backends.arrivals import ListsArrivals, Pick
from airflow_deferral_provider._backends.conditions import FileCondition
from airflow_deferral_provider._backends.file import arrivals, view
from airflow_deferral_provider._backends.file.paths import Walk, is_missing
from airflow_deferral_provider.sources import Answer, Matches, Source

if TYPE_CHECKING:
    from airflow_deferral_provider.sources import Topics

# Whoever writes a folder often opens it to others last, and network file systems come and go.
_PASSING = (errno.EACCES, errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.EMFILE, errno.ENFILE)
#: Takes the whole pattern, its condition, and what is set once nobody waits for the answer.
_Check = Callable[[str, FileCondition, threading.Event], Answer]

_FOREIGN = (
    "The triggerer may not see the folder that this worker sees",
    "Mount it at the same path on every triggerer, or pass deferrable=False.",
)


class FileSource(ListsArrivals[FileCondition], Source[FileCondition]):
    async def open(self) -> None:
        self._base: str = self.connection.extra_dejson.get("path") or ""
        self._hung_paths: deque[str] = deque(maxlen=256)

    @classmethod
    def lane(cls, condition: FileCondition) -> Hashable:
        """A mount can hang, and mounts are seldom deeper than this."""
        path = condition["filepath"]
        return tuple(path.split(os.sep, 3)[:-1]) if path.startswith(os.sep) else "relative"

    def batch_key(self, condition: FileCondition) -> Hashable | None:
        # A walk through a whole tree must not hold up the quick checks, nor must a path that has hung.
        path = condition["filepath"]
        if (condition["recursive"] and "**" in path) or path in self._hung_paths:
            return None
        return self.lane(condition)

    async def check_many(self, conditions: Sequence[FileCondition]) -> Sequence[Answer | Exception]:
        shared: dict[Hashable, bool] = {}  # most waits are on a few folders

        def is_foreign(pattern: str, seen: dict[str, Any]) -> bool:
            if (key := (pattern.rpartition(os.sep)[0], *seen.values())) not in shared:
                shared[key] = view.is_shared(view.folder_of(pattern, seen), seen)
            return not shared[key]

        def check(pattern: str, condition: FileCondition, given_up: threading.Event) -> Answer:
            fields: dict[str, Any] = {}
            if self.on_worker:
                fields["for_trigger"] = {"view": view.describe(pattern)}
            elif "view" in condition and is_foreign(pattern, condition["view"]):
                fields["doubt"] = _FOREIGN
            elif is_missing(pattern):  # nearly every answer, which takes no walk
                return Matches.NONE
            return _walk(pattern, condition, Walk(given_up), **fields)

        return await self._in_one_thread(conditions, repeat(check))

    async def list_arrivals(
        self, conditions: Sequence[FileCondition], picks: Sequence[Pick]
    ) -> Sequence[Answer | Exception]:
        return await self._in_one_thread(conditions, [partial(arrivals.list_files, pick) for pick in picks])

    async def _in_one_thread(
        self, conditions: Sequence[FileCondition], checks: Iterable[_Check]
    ) -> list[Answer | Exception]:
        results: list[Answer | Exception] = []
        given_up = threading.Event()

        def check_each() -> None:
            for condition, check in zip(conditions, checks, strict=False):
                try:
                    results.append(
                        check(os.path.join(self._base, condition["filepath"]), condition, given_up)
                    )
                except Exception as error:
                    results.append(error)

        try:
            async with self.request():
                await self.in_thread(check_each, asks_airflow=False)
        except BaseException:
            # The results end where the thread is held up.
            self._hung_paths.extend(condition["filepath"] for condition in conditions[len(results) :][:1])
            raise
        finally:
            given_up.set()
        return results

    def is_passing(self, error: BaseException) -> bool:
        return (isinstance(error, OSError) and error.errno in _PASSING) or super().is_passing(error)

    @classmethod
    def push_topic(cls, condition: FileCondition) -> Hashable:
        return condition["filepath"], condition["recursive"]

    async def push_listen(self, topics: Topics) -> None:
        from airflow_deferral_provider._backends.file.push import Listener

        await Listener(self, self._base, topics).run()


def _walk(pattern: str, condition: FileCondition, walk: Walk, **fields: Any) -> Answer:
    matches, seen = Matches(condition), set[str]()
    # A file is reached twice through a link, or when "**" matches both it and its folder.
    once_each = "min_count" in condition or ("**" in pattern and condition.get("scan_all"))
    for path in walk.expand(pattern, condition["recursive"]):
        for name, status in walk.files_at(path):
            if once_each:
                if (real := os.path.realpath(name) if "min_count" in condition else name) in seen:
                    continue
                seen.add(real)
            if matches.add(path, name, status.st_size, status.st_mtime) and matches.need_no_more:
                break
        if matches.enough:
            break
    if walk.refusal and matches.lacking:  # what is lacking may be in there
        raise walk.refusal
    matches.listed.sort()
    return Matches.answer({pattern: matches}, **fields)
