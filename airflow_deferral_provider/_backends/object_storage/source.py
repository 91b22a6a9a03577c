from __future__ import annotations

import asyncio
import glob
import posixpath
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from airflow_deferral_provider._backends.conditions import ObjectStorageCondition
from airflow_deferral_provider._backends.object_storage import files, stores
from airflow_deferral_provider._backends.object_storage.listing import Listing, folder_of, may_pay
from airflow_deferral_provider.sources import (
    Answer,
    LastingFault,
    Matches,
    Source,
)

T = TypeVar("T")

#: The seconds after which a check counts as slow.
SLOW = 1.0
#: In their URLs the host is not part of the path.
_HOSTED_SCHEMES = ("file", "local", "sftp", "ssh", "ftp", "hdfs")


class ObjectStorageSource(Source[ObjectStorageCondition]):
    max_concurrency = 8

    async def open(self) -> None:
        self._lock = threading.Lock()
        self._filesystem: Any = None
        self._buckets_seen: set[str] = set()
        self._is_hosted = self.options["scheme"] in _HOSTED_SCHEMES
        #: Each (host, path) for which a listing has failed, not paid, or not been enough.
        self._alone: set[tuple[str, str]] = set()
        #: The folders whose last listing was not empty.
        self._folders: set[str] = set()

    async def close(self) -> None:
        # A file system has no close(). It disconnects when it is dropped, and that blocks.
        await self.in_thread(setattr, self, "_filesystem", None, asks_airflow=False)

    @classmethod
    def lane(cls, condition: ObjectStorageCondition) -> Hashable:
        return condition["host"], posixpath.dirname(condition["path"]).partition("/")[0]

    def batch_key(self, condition: ObjectStorageCondition) -> Hashable | None:
        if self._is_hosted and not glob.has_magic(condition["path"]):
            return None  # a server may hide a file from listings, and charges nothing for a question
        if (condition["host"], condition["path"]) in self._alone:
            return None
        return None if (folder := folder_of(condition["path"])) is None else (condition["host"], folder)

    async def check_many(self, conditions: Sequence[ObjectStorageCondition]) -> Sequence[Answer | Exception]:
        if not may_pay(condition["path"] for condition in conditions):
            return await self._check_each(conditions, batch=conditions)
        try:
            async with self.request():
                results, has_paid = await self._in_thread(self._answer_from_listing, conditions)
        except Exception:
            # Go on one by one if that works, but spare a server that is down.
            self._leave_alone(conditions[:1])
            [sample] = await self._check_each(conditions[:1], batch=conditions)
            if isinstance(sample, Exception) and self.is_passing(sample):
                return [sample] * len(conditions)
            results, has_paid = [sample] + [None] * (len(conditions) - 1), False
        unanswered = [each for each, result in zip(conditions, results, strict=True) if result is None]
        self._leave_alone(unanswered if has_paid else conditions)
        checks = iter(await super().check_many(unanswered))
        return [next(checks) if result is None else result for result in results]

    async def _check_each(
        self, conditions: Sequence[ObjectStorageCondition], batch: Sequence[ObjectStorageCondition]
    ) -> Sequence[Answer | Exception]:
        """If that is slow, the batch is broken up, so that one path does not hold the others up again."""
        alarm = asyncio.get_running_loop().call_later(
            SLOW, self._leave_alone, batch if len(batch) > 1 else ()
        )
        try:
            return await super().check_many(conditions)
        finally:
            alarm.cancel()

    def _leave_alone(self, conditions: Sequence[ObjectStorageCondition]) -> None:
        self._alone.update((each["host"], each["path"]) for each in conditions)

    async def check(self, condition: ObjectStorageCondition) -> Answer:
        return await self._in_thread(self._check_in_thread, condition)

    async def _in_thread(self, function: Callable[[Any], T], argument: Any) -> T:
        try:
            return await self.in_thread(function, argument)
        except BaseException:
            self._filesystem = None  # not every file system reconnects by itself
            raise

    def is_passing(self, error: BaseException) -> bool:
        verdict = stores.looks_passing(error)
        return super().is_passing(error) if verdict is None else verdict

    def _connect(self) -> Any:
        with self._lock:
            if (filesystem := self._filesystem) is None:
                conn_id = self.connection and self.connection.conn_id
                filesystem = self._filesystem = stores.connect(self.options["scheme"], conn_id)
            return filesystem

    def _answer_from_listing(self, conditions: Sequence[ObjectStorageCondition]) -> tuple[list[Any], bool]:
        """An answer or error for each condition, or None if it needs its own check; and whether that paid."""
        filesystem, patterns = self._connect(), [self._pattern(condition) for condition in conditions]
        folder, known = patterns[0].rpartition("/")[0] or "/", self._folders
        listing = Listing(filesystem, folder, was_there=folder in known)
        (known.discard if listing.is_empty else known.add)(folder)
        self._require_bucket(filesystem, conditions[0]["host"])  # or each condition would ask in turn

        def answer(condition: ObjectStorageCondition, pattern: str) -> Answer | Exception | None:
            try:
                found = listing.files_at(pattern)
                return None if found is None else self._answer(filesystem, condition, found)
            except Exception as error:
                return error

        return list(map(answer, conditions, patterns)), listing.has_paid(patterns)

    def _check_in_thread(self, condition: ObjectStorageCondition) -> Answer:
        filesystem = self._connect()
        filesystem.invalidate_cache()  # a listing is otherwise kept for ever
        return self._answer(filesystem, condition, files.at(filesystem, self._pattern(condition)))

    def _pattern(self, condition: ObjectStorageCondition) -> str:
        return f"{'' if self._is_hosted else condition['host']}/{condition['path']}"

    def _answer(
        self, filesystem: Any, condition: ObjectStorageCondition, found: Iterable[dict[str, Any]]
    ) -> Answer:
        scheme, host, matches = self.options["scheme"], condition["host"], Matches(condition)
        for info in found:
            modified, name = files.modified(info), info["name"].lstrip("/")
            if modified is None and condition.get("newer_than") is not None:
                raise LastingFault(f"{scheme}:// gives no modification times, which newer_than needs")
            item = {
                "path": f"{scheme}://{host}/{name}" if self._is_hosted else f"{scheme}://{name}",
                "size": info["size"],
                "last_modified": modified and modified.isoformat(timespec="seconds"),
            }
            matches.add(
                item, name, info["size"], modified.timestamp() if modified else 0, files.version(info)
            )
        if not matches.count:
            self._require_bucket(filesystem, host)
        return Matches.answer({self._pattern(condition): matches})

    def _require_bucket(self, filesystem: Any, host: str) -> None:
        if not self._is_hosted and host not in self._buckets_seen:
            files.require_bucket(filesystem, host)
            self._buckets_seen.add(host)
