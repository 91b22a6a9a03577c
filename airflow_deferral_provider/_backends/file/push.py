"""Hears of changes in the folders where awaited files could appear."""

from __future__ import annotations

import asyncio
import glob
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider._backends.file.paths import Walk, fixed_part, nearest_folder

if TYPE_CHECKING:
    from airflow_deferral_provider.sources import Source, Topics

#: Watches are a resource of the whole machine. Folders beyond these limits are only polled.
MAX_FOLDERS = 4096
MAX_FOLDERS_PER_PATTERN = 256

#: A path or pattern, and whether "**" is recursive.
Topic = tuple[str, bool]


class Listener:
    """Watches no folder recursively: the nearest that exists may be the root."""

    def __init__(self, source: Source, base: str, topics: Topics) -> None:
        self._source = source
        self._base = base
        self._topics = topics
        self._folders: dict[Topic, list[str]] = {}
        self._by_folder: dict[str, list[Topic]] = {}
        self._watched: set[str] = set()
        self._notifier: Any = None
        self._stop = threading.Event()

    async def run(self) -> None:
        with self._topics.follow() as changes:
            changes.set()
            stale: set[Topic] = set()
            while True:
                if stale or changes.is_set():
                    changes.clear()
                    wanted = self._topics.current()
                    for topic in await self._source.in_thread(self._arm, wanted, stale):
                        self._topics.notify(topic)
                listening = self._source.in_thread(self._next_changes, changes.is_set, asks_airflow=False)
                call = asyncio.ensure_future(listening)
                try:
                    touched, stale = await asyncio.shield(call)
                except asyncio.CancelledError:
                    # A thread that is still in native code when Python exits aborts the process.
                    self._stop.set()
                    await asyncio.wait([call], timeout=1)
                    raise
                for topic in touched:
                    self._topics.notify(topic)

    def _arm(self, wanted: set[Topic], stale: set[Topic]) -> set[Topic]:
        """Bring the watches up to date, and return the topics for which a change may have been missed."""
        # Not watchfiles.watch(), which logs every change and does not say when it has begun to listen.
        from watchfiles._rust_notify import RustNotify

        missed = stale = (stale | (wanted - self._folders.keys())) & wanted
        self._folders = {topic: folders for topic, folders in self._folders.items() if topic in wanted}
        for _ in range(5):  # a folder may be made while its parent's watch is being set up
            for path, recursive in stale:
                found = _folders_for(os.path.abspath(os.path.join(self._base, path)), recursive)
                self._folders[path, recursive] = list(islice(found, MAX_FOLDERS_PER_PATTERN))
            by_folder = defaultdict(list)
            for topic, folders in self._folders.items():
                for folder in folders:
                    by_folder[folder].append(topic)
            self._by_folder = dict(islice(by_folder.items(), MAX_FOLDERS))
            if self._notifier and self._watched >= self._by_folder.keys():
                break
            self._watched, missed = {folder for folder in self._by_folder if os.path.isdir(folder)}, wanted
            self._notifier = RustNotify(list(self._watched), False, False, 0, False, True)
        return missed

    def _next_changes(self, topics_have_changed: Callable[[], bool]) -> tuple[set[Topic], set[Topic]]:
        """The topics whose folders have changed, and those among them that now need other folders watched."""
        touched: set[Topic] = set()
        stale: set[Topic] = set()
        changes: Any = "timeout"
        while changes == "timeout" and not topics_have_changed():
            changes = self._notifier.watch(200, 100, 600, self._stop)  # debounce, step and timeout, in ms
        paths = {path for _, path in changes} if isinstance(changes, set) else set()
        for folder in {os.path.dirname(path) for path in paths}:
            touched.update(self._by_folder.get(folder, ()))
        for path in paths:
            if path in self._watched or os.path.isdir(path):
                self._watched.discard(path)  # if it was replaced, its watch has gone with it
                stale.update(self._by_folder.get(os.path.dirname(path), ()), self._by_folder.get(path, ()))
        return touched, stale


def _folders_for(pattern: str, recursive: bool) -> Iterator[str]:
    """The folders in which a change could make the pattern match."""
    yield nearest_folder(fixed_part(pattern))
    parent = os.path.dirname(pattern)
    while glob.has_magic(parent):
        yield from _matching_folders(parent, recursive)
        parent = os.path.dirname(parent)
    for match in _matching_folders(pattern, recursive):
        yield from (os.path.normpath(folder) for folder, _, _ in os.walk(match))


def _matching_folders(pattern: str, recursive: bool) -> Iterator[str]:
    return map(os.path.normpath, filter(os.path.isdir, Walk().expand(pattern, recursive)))
