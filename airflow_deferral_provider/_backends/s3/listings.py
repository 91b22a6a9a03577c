"""
Answers many keys or patterns with one listing, and learns where that does not pay.

Awaited keys are put into ranges. A range holds the keys of one folder, or those of all folders that have only
a few awaited keys. It is listed from its first key to its last, skipping the gaps between them.

One LIST costs as much as 12.5 HEADs, so a range is listed only if it covers at least 13 awaited keys.
Likewise, a page of the listing pays for itself if it answers at least 13 of them. A range may waste the price
of one LIST, plus one more for every 100 keys, up to five in all. The listing stops when another page could
exceed that allowance. If a page did not pay for itself, its keys are checked with HEAD for as long as the
client lasts. So are keys whose listing is denied or comes out of order.

A listing does not need ``s3:GetObject``, so it can find a key for which HEAD would be refused.

Patterns in one folder share one pass over it, which skips what lies between their prefixes.
"""

from __future__ import annotations

import asyncio
import bisect
import math
import re
from collections import defaultdict
from typing import Any, NamedTuple

from airflow_deferral_provider._backends.s3 import errors
from airflow_deferral_provider._backends.s3.reader import Reader, is_directory_bucket
from airflow_deferral_provider._backends.s3.targets import Sighting, Target, folder

#: What one LIST costs at AWS, in HEADs.
LIST_PRICE = 12.5
#: A range may lose one page, and one more for each hundred keys up to this, before listing it stops.
MAX_PROBE_PAGES = 5
#: How long keys are left to HEAD after their listing broke. One that did not pay is left to the next source.
RETRY_AFTER = 60.0
#: Servers differ on what "//", "." and ".." mean, so only HEAD can speak for such keys.
_AMBIGUOUS_PATH = re.compile(r"/\.{0,2}/")


class Unordered(Exception):
    """The server's pages cannot show that a key is absent."""


class Page(NamedTuple):
    keys: list[str]
    entries: list[dict[str, Any]]
    is_last: bool

    def under(self, prefix: str) -> list[dict[str, Any]]:
        first = bisect.bisect_left(self.keys, prefix)
        end = bisect.bisect_left(self.keys, True, first, key=lambda key: not key.startswith(prefix))
        return self.entries[first:end]


class Listings:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._now = asyncio.get_running_loop().time
        #: Until when each (bucket, key or pattern) is answered alone.
        self._alone: dict[tuple[str, str], float] = {}

    def is_alone(self, bucket: str, key: str) -> bool:
        until = self._alone.get((bucket, key))
        return until > self._now() if until else is_directory_bucket(bucket)

    def _leave_alone(self, bucket: str, keys: list[str], seconds: float = math.inf) -> None:
        self._alone.update(dict.fromkeys(((bucket, key) for key in keys), self._now() + seconds))

    async def sight_keys(self, bucket: str, keys: set[str]) -> dict[str, Sighting]:
        """Learn of those exact keys that are cheaper to list."""
        seen: dict[str, Sighting] = {}
        if len(keys) < LIST_PRICE:
            return seen
        folders = defaultdict(list)
        for key in sorted(keys):
            if not self.is_alone(bucket, key) and not _AMBIGUOUS_PATH.search(f"/{key}/"):
                folders[folder(key)].append(key)
        # A folder with enough keys is a range of its own: it suits a role that may list only that.
        ranges = [keys for keys in folders.values() if len(keys) >= LIST_PRICE]
        if rest := sorted(key for keys in folders.values() if len(keys) < LIST_PRICE for key in keys):
            ranges.append(rest)
        await self._reader.source.for_each(lambda keys: self._list_range(bucket, keys, seen), ranges)
        return seen

    async def _list_range(self, bucket: str, keys: list[str], seen: dict[str, Sighting]) -> None:
        prefix, after = _shared_start(keys[0], keys[-1]), ""
        credit = LIST_PRICE * min(1 + len(keys) // 100, MAX_PROBE_PAGES)
        while len(keys) >= LIST_PRICE:
            if credit < LIST_PRICE:
                self._leave_alone(bucket, keys)
                return
            try:
                page = await self._page(bucket, prefix, max(after, _just_before(keys[0])))
            except Exception as error:
                await self._recover(bucket, keys, seen, error)
                return
            count = len(keys) if page.is_last else bisect.bisect_right(keys, after := page.keys[-1])
            covered, keys = keys[:count], keys[count:]
            entries = dict(zip(page.keys, page.entries, strict=True))
            seen.update((key, entries.get(key)) for key in covered)
            credit += count - LIST_PRICE
            if count < LIST_PRICE:
                self._leave_alone(bucket, covered)

    async def _recover(
        self, bucket: str, keys: list[str], seen: dict[str, Sighting], error: Exception
    ) -> None:
        """After a failed LIST: go on with HEADs if they work, but spare a server that is down."""
        may_pass = self._reader.source.is_passing
        if not may_pass(error):
            self._leave_alone(bucket, keys)
            return
        if not errors.is_throttling(error):
            seen[keys[0]] = sample = await self._reader.head(bucket, keys[0])
            if not (isinstance(sample, Exception) and may_pass(sample)):
                self._leave_alone(bucket, keys, RETRY_AFTER)
                return
        seen.update(dict.fromkeys(keys, error))

    async def answer_patterns(self, bucket: str, targets: list[Target]) -> list[Target]:
        """Answer patterns in one pass that skips the gaps between them. Returns those still unanswered."""
        alone = [target for target in targets if self.is_alone(bucket, target.key)]
        pending = sorted(set(targets) - set(alone), key=lambda target: target.prefix)
        after = ""
        try:
            while len(pending) > 1 or (pending and after):
                prefix = _shared_start(pending[0].prefix, pending[-1].prefix)
                page = await self._page(bucket, prefix, max(after, _just_before(pending[0].prefix)))
                for count, target in enumerate(pending, 1):
                    target.add_matching(page.under(target.prefix))
                    if count % 10 == 0:
                        await asyncio.sleep(0)
                if page.is_last:
                    return alone
                after = page.keys[-1]
                pending = [
                    target
                    for target in pending
                    if not target.matches.enough
                    and (target.prefix > after or after.startswith(target.prefix))
                ]
        except Exception as error:
            passing = self._reader.source.is_passing(error)
            for target in pending:
                target.reset()
                target.error = error if passing else None
            if passing:
                return alone
            self._leave_alone(bucket, [target.key for target in pending])
        return alone + pending

    async def _page(self, bucket: str, prefix: str, after: str) -> Page:
        cursor = {"StartAfter": after} if after.startswith(prefix) and after else {}
        reply = await self._reader.list_page(bucket, prefix, **cursor)
        entries = reply.get("Contents", [])
        keys = [entry["Key"] for entry in entries]
        is_last = not reply.get("IsTruncated")
        if keys != sorted(keys) or (keys[0] <= after if keys else not is_last):
            raise Unordered
        return Page(keys, entries, is_last)


def _shared_start(first: str, last: str) -> str:
    return next((first[:n] for n, letter in enumerate(first) if last[n : n + 1] != letter), first)


def _just_before(key: str) -> str:
    """A place to start listing that is below the key, and above nearly all else."""
    if "0" < key[-1:] <= "~":
        return f"{key[:-1]}{chr(ord(key[-1]) - 1)}~"
    return key[:-1]
