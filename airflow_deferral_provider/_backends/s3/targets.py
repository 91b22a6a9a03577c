"""The keys and patterns that a condition names, and the objects that match them."""

from __future__ import annotations

import fnmatch
import re
import time
from collections.abc import Callable, Sequence
from datetime import UTC
from functools import lru_cache
from typing import Any

from airflow_deferral_provider._backends.conditions import S3Condition
from airflow_deferral_provider._backends.s3 import errors
from airflow_deferral_provider.sources import LastingFault, Matches

#: What is known of an exact key: its object, None if it is missing, or why nobody can tell.
Sighting = dict[str, Any] | Exception | None
Entry = dict[str, Any]
NewMatches = Callable[[S3Condition], Matches]

#: Seconds that a regular expression may take over one page. In the triggerer it holds the event loop.
_PAGE_TIME, _PAGE_TIME_ON_WORKER = 0.1, 5.0


class Target:
    """One key or pattern of one condition, during one check."""

    __slots__ = (
        "bucket",
        "condition",
        "details",
        "error",
        "key",
        "matches",
        "new_matches",
        "on_worker",
        "prefix",
    )

    def __init__(
        self, condition: S3Condition, bucket: str, key: str, on_worker: bool, new_matches: NewMatches
    ) -> None:
        self.condition = condition
        self.bucket = bucket
        self.key = key
        self.on_worker = on_worker
        self.new_matches = new_matches
        #: What every match begins with.
        self.prefix = literal_prefix(key, condition["match"])
        self.reset()
        if condition["match"] == "regex":
            _compiled(key, "regex")  # a bad one fails here, and not in a listing that it shares

    def reset(self) -> None:
        self.matches = self.new_matches(self.condition)
        self.details: list[dict[str, Any]] = []
        self.error: Exception | None = None

    @property
    def keep_details(self) -> bool:
        return self.on_worker and bool(self.condition["metadata_keys"])

    @property
    def url(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    def take(self, sighting: Sighting) -> None:
        """Take what was learnt about an exact key."""
        if isinstance(sighting, dict):
            self.add(sighting)
        elif sighting is not None and errors.status(sighting) != 403:
            self.error = sighting
        elif sighting is not None and not self.condition["forbidden_means_missing"]:
            self.error = LastingFault(
                f"S3 answered 403 Forbidden for {self.url}. Either the credentials are wrong, or the key is "
                "missing and the role lacks s3:ListBucket, without which S3 will not say so. In that case "
                "grant it, or pass forbidden_means_missing=True."
            )
            self.error.__cause__ = sighting

    def add_matching(self, entries: Sequence[dict[str, Any]]) -> None:
        """Take the matches from one page of a listing."""
        if not entries or self.error:
            return
        try:
            matching = _matching(self.key, self.condition["match"], entries, self.on_worker)
        except TimeoutError:
            self.error = LastingFault(
                f"the regular expression {self.key!r} takes too long to match. Write it without a repeat "
                "inside a repeat, such as (a+)+"
            )
            return
        for entry in matching:
            if not self.matches.enough:
                self.add(entry)

    def add(self, entry: dict[str, Any]) -> None:
        """Take an entry of a listing, or a HEAD reply with ``Key`` and ``Size`` added."""
        # HEAD has whole seconds, and some servers' listings have more.
        modified = entry["LastModified"].astimezone(UTC).replace(microsecond=0)
        etag = entry.get("ETag", "").strip('"')
        item = {
            "bucket": self.bucket,
            "key": entry["Key"],
            "size": entry["Size"],
            "etag": etag,
            "last_modified": modified.isoformat(),
        }
        if (
            self.matches.add(item, entry["Key"], entry["Size"], modified.timestamp(), etag)
            and self.keep_details
        ):
            self.details.append(entry)


def _matching(key: str, match: str, entries: Sequence[Entry], on_worker: bool) -> list[Entry]:
    """Raises ``TimeoutError`` for a regular expression that backtracks without end."""
    matches = _compiled(key, match).match
    if match != "regex":
        return [entry for entry in entries if matches(entry["Key"])]
    # By this thread's own CPU time, which a busy machine does not add to.
    end, matching = time.thread_time() + (_PAGE_TIME_ON_WORKER if on_worker else _PAGE_TIME), []
    for entry in entries:
        if (left := end - time.thread_time()) <= 0:
            raise TimeoutError
        if matches(entry["Key"], timeout=left):
            matching.append(entry)
    return matching


@lru_cache(maxsize=16384)  # re's own cache holds 512
def _compiled(key: str, match: str) -> Any:
    if match == "wildcard":
        return re.compile(fnmatch.translate(key))  # which never backtracks far
    import regex  # unlike re, it takes a time limit

    return regex.compile(key)


def folder(key: str) -> str:
    return key[: key.rfind("/") + 1]


def literal_prefix(key: str, match: str) -> str:
    if match == "wildcard":
        return re.split(r"[\[*?]", key, maxsplit=1)[0]
    if match == "regex":
        # Plain characters up to the first that is special, or that a quantifier could drop.
        plain = re.match(r"\^?((?:[\w/=:@ -](?![*?{]))*)", key)
        return plain[1] if plain and "|" not in key else ""
    return key
