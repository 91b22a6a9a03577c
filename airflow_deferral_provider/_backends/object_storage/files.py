"""Finds the files at one path of an fsspec file system. Everything here blocks."""

from __future__ import annotations

import glob
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from airflow_deferral_provider.sources import LastingFault

# fsspec has no common name for these.
_TIME_FIELDS = ("LastModified", "mtime", "updated", "last_modified", "modify")
_VERSION_FIELDS = ("ETag", "etag", "generation")


def at(filesystem: Any, pattern: str) -> Iterator[dict[str, Any]]:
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
    yield from among(found)


def among(found: dict[str, dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for name in sorted(found):
        if found[name]["type"] == "file" and not name.endswith("/"):
            yield {**found[name], "name": name}


def require_bucket(filesystem: Any, bucket: str) -> None:
    try:
        with suppress(PermissionError):
            try:
                filesystem.info(bucket)
            except FileNotFoundError:  # older s3fs says that of an empty bucket too
                filesystem.ls(bucket)
    except FileNotFoundError:
        raise LastingFault(f"the bucket or container {bucket!r} does not exist") from None


def modified(info: dict[str, Any]) -> datetime | None:
    value = next((info[field] for field in _TIME_FIELDS if info.get(field)), None)
    if isinstance(value, int | float):
        return datetime.fromtimestamp(value, UTC)
    moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    return moment and (moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC))


def version(info: dict[str, Any]) -> str:
    return next((str(info[field]) for field in _VERSION_FIELDS if info.get(field)), "")
