from __future__ import annotations

import glob
import posixpath
import threading
from collections.abc import Hashable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider.sources import (
    Answer,
    Condition,
    LastingFault,
    Matches,
    Source,
    causes,
    class_names,
)

#: In their URLs the host is not part of the path.
_HOSTED_SCHEMES = ("file", "local", "sftp", "ssh", "ftp", "hdfs")
# fsspec has no common name for these.
_TIME_FIELDS = ("LastModified", "mtime", "updated", "last_modified", "modify")
_VERSION_FIELDS = ("ETag", "etag", "generation")
# Nor common errors, and each library is optional.
_PASSING_KINDS = {
    *("ConnectionError", "HTTPClientError", "ClientConnectionError", "ClientPayloadError", "TransportError"),
    *("ServiceRequestError", "ServiceResponseError", "ConnectionLost", "ChannelOpenError"),
    *("SFTPConnectionLost", "SFTPNoConnection"),
}


class ObjectStorageSource(Source):
    """Condition: ``{"options": {"scheme"}, "host", "path"}`` and the rules of ``Matches``."""

    max_concurrency = 8

    async def open(self) -> None:
        self._lock = threading.Lock()
        self._filesystem: Any = None
        self._buckets_seen: set[str] = set()

    @classmethod
    def lane(cls, condition: Condition) -> Hashable:
        return condition["host"], posixpath.dirname(condition["path"]).partition("/")[0]

    async def check(self, condition: Condition) -> Answer:
        try:
            return await self.in_thread(self._look, condition)
        except BaseException:
            self._filesystem = None  # not every file system reconnects by itself
            raise

    def is_passing(self, error: BaseException) -> bool:
        kinds = class_names(error)
        if "SSLCertVerificationError" in kinds:
            return False
        for cause in causes(error):
            if status := _http_status(cause):
                return status >= 500 or status in (408, 429)
        return bool(kinds & _PASSING_KINDS) or super().is_passing(error)

    def _connect(self) -> Any:
        with self._lock:
            if (filesystem := self._filesystem) is None:
                scheme = self.options["scheme"]
                try:
                    # This looks the connection up, and may run a loop of its own.
                    filesystem = sdk.get_fs(scheme, self.connection and self.connection.conn_id)
                except (ImportError, ValueError) as error:
                    if isinstance(error, ValueError) and "No filesystem registered" not in str(error):
                        raise
                    extra = {"gs": "gcs", "gcs": "gcs", "sftp": "sftp", "ssh": "sftp", "s3": "s3fs"}.get(
                        scheme
                    )
                    extra = "azure" if scheme.startswith(("abfs", "adl")) else extra
                    cure = f"pip install 'airflow-deferral-provider[{extra}]'" if extra else "its provider"
                    cure += ", with version 5.7 or later of the sftp provider" * (extra == "sftp")
                    raise LastingFault(f"{error}. For {scheme}:// install: {cure}") from None
                # Or fsspec would hand back this very instance after it has broken.
                type(filesystem).clear_instance_cache()
                self._filesystem = filesystem
            return filesystem

    def _look(self, condition: Condition) -> Answer:
        filesystem, scheme, host = self._connect(), self.options["scheme"], condition["host"]
        hosted = scheme in _HOSTED_SCHEMES
        pattern = f"/{condition['path']}" if hosted else f"{host}/{condition['path']}"
        filesystem.invalidate_cache()  # a listing is otherwise kept for ever
        matches = Matches(condition)
        for info in _files(filesystem, pattern):
            modified, name = _modified(info), info["name"].lstrip("/")
            if modified is None and condition.get("newer_than") is not None:
                raise LastingFault(f"{scheme}:// gives no modification times, which newer_than needs")
            item = {
                "path": f"{scheme}://{host}/{name}" if hosted else f"{scheme}://{name}",
                "size": info["size"],
                "last_modified": modified and modified.isoformat(timespec="seconds"),
            }
            version = next((str(info[field]) for field in _VERSION_FIELDS if info.get(field)), "")
            matches.add(item, name, info["size"], modified.timestamp() if modified else 0, version)
        if not matches.count and not hosted and host not in self._buckets_seen:
            _require_bucket(filesystem, host)
            self._buckets_seen.add(host)
        return Matches.answer({pattern: matches})


def _files(filesystem: Any, pattern: str) -> Iterator[dict[str, Any]]:
    """The files that match; for a plain path that is a folder, the files in it."""
    fixed = pattern
    while glob.has_magic(fixed):
        fixed = posixpath.dirname(fixed)
    try:
        # Also where there is a wildcard: glob() and find() take many errors for "nothing there".
        info = filesystem.info(fixed)
    except FileNotFoundError:
        return
    except PermissionError:
        if fixed == pattern or "/" in fixed:  # a role may list a bucket that it may not describe
            raise
    if fixed != pattern:
        found = filesystem.glob(pattern, detail=True)
    else:
        found = filesystem.find(pattern, detail=True) if info["type"] == "directory" else {pattern: info}
    for name in sorted(found):
        if found[name]["type"] == "file" and not name.endswith("/"):
            yield {**found[name], "name": name}


def _require_bucket(filesystem: Any, bucket: str) -> None:
    try:
        with suppress(PermissionError):
            try:
                filesystem.info(bucket)
            except FileNotFoundError:  # older s3fs says that of an empty bucket too
                filesystem.ls(bucket)
    except FileNotFoundError:
        raise LastingFault(f"the bucket or container {bucket!r} does not exist") from None


def _modified(info: dict[str, Any]) -> datetime | None:
    value = next((info[field] for field in _TIME_FIELDS if info.get(field)), None)
    if isinstance(value, int | float):
        return datetime.fromtimestamp(value, UTC)
    moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    return moment and (moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC))


def _http_status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
    codes = (getattr(error, name, None) for name in ("status_code", "status", "code"))
    return next((code for code in codes if isinstance(code, int) and 400 <= code < 600), None)
