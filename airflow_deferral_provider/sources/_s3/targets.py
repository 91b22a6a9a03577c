"""The keys and patterns that a condition names, and the objects that match them."""

from __future__ import annotations

import fnmatch
import re
from datetime import UTC
from typing import Any

from airflow_deferral_provider.sources._answer import Condition
from airflow_deferral_provider.sources._matches import Matches


class Target:
    """One key or pattern of one condition, during one check."""

    __slots__ = ("bucket", "condition", "error", "key", "matches")

    def __init__(self, condition: Condition, bucket: str, key: str) -> None:
        self.condition = condition
        self.bucket = bucket
        self.key = key
        self.matches = Matches(condition)
        self.error: Exception | None = None

    @property
    def url(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    @property
    def prefix(self) -> str:
        """What every match begins with."""
        return literal_prefix(self.key, self.condition["match"])

    def pattern(self) -> re.Pattern[str]:
        return re.compile(fnmatch.translate(self.key) if self.condition["match"] == "wildcard" else self.key)

    def add(self, entry: dict[str, Any], keep_details: bool) -> None:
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
        if self.matches.add(item, entry["Key"], entry["Size"], modified.timestamp(), etag) and keep_details:
            self.matches.details.append(entry)


def literal_prefix(key: str, match: str) -> str:
    if match == "wildcard":
        return re.split(r"[\[*?]", key, maxsplit=1)[0]
    if match == "regex":
        # Plain characters up to the first that is special, or that a quantifier could drop.
        plain = re.match(r"\^?((?:[\w/=:@ -](?![*?{]))*)", key)
        return plain[1] if plain and "|" not in key else ""
    return key
