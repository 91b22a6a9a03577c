"""The requests that answer one key or pattern alone. A batch must come to the same answers."""

from __future__ import annotations

import asyncio
import sys
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider._backends.s3 import errors
from airflow_deferral_provider._backends.s3.repeats import Repeats
from airflow_deferral_provider._backends.s3.targets import Sighting, Target, folder
from airflow_deferral_provider.sources import LastingFault

if TYPE_CHECKING:
    from airflow_deferral_provider.sources import Source


def is_directory_bucket(bucket: str) -> bool:
    """S3 Express lists only whole folders, and in no order."""
    return bucket.endswith("--x-s3")


def _is_under_moto() -> bool:
    return bool((models := sys.modules.get("moto.core.models")) and models.botocore_stubber.enabled)


class Reader:
    def __init__(self, source: Source, client: Any, requester_pays: bool) -> None:
        self.source = source
        self.client = client
        self._payer = {"RequestPayer": "requester"} if requester_pays else {}
        self._existing_buckets: set[str] = set()
        self._bucket_lock = asyncio.Lock()
        self._repeats = Repeats(client)

    async def list_page(self, bucket: str, prefix: str, **cursor: str) -> dict[str, Any]:
        return await self._call("list_objects_v2", Bucket=bucket, Prefix=prefix, **cursor, **self._payer)

    async def head(self, bucket: str, key: str) -> Sighting:
        try:
            if not (entry := await self._head(bucket, key)) and bucket not in self._existing_buckets:
                await self._require_bucket(bucket)
        except Exception as error:
            return error.with_traceback(None)
        return entry

    async def scan(self, target: Target) -> None:
        """Answer a pattern, a page at a time."""
        prefix = target.prefix
        if is_directory_bucket(target.bucket):
            prefix = folder(prefix)
        cursor: dict[str, str] = {}
        try:
            while not target.matches.enough:
                page = await self.list_page(target.bucket, prefix, **cursor)
                target.add_matching(page.get("Contents", ()))
                if not page.get("IsTruncated"):
                    return
                cursor = {"ContinuationToken": page["NextContinuationToken"]}
        except Exception as error:
            target.error = error

    async def metadata(self, target: Target) -> list[dict[str, Any]]:
        """For ``check_fn``: the ``metadata_keys`` of each match, from HEAD where a listing lacks them."""
        wanted = target.condition["metadata_keys"] or []

        async def describe(entry: dict[str, Any]) -> dict[str, Any] | None:
            if "ContentLength" not in entry and not set(wanted) <= set(entry):
                if not (head := await self._head(target.bucket, entry["Key"])):
                    return None  # gone since it was listed
                entry = entry | head
            return entry if "*" in wanted else {name: entry.get(name) for name in wanted}

        files = []
        for result in await self.source.for_each(describe, target.details):
            if isinstance(result, Exception):
                raise result
            files += [result] if result else []
        return files

    async def _head(self, bucket: str, key: str) -> dict[str, Any] | None:
        """The object, described as in a listing and more."""
        if self._repeats.knows(bucket, key):
            async with self.source.request():
                if await self._repeats.is_still_missing(bucket, key):
                    return None
        try:
            with self._repeats.learning(bucket, key):
                reply = await self._call("head_object", Bucket=bucket, Key=key, **self._payer)
        except Exception as error:
            if errors.status(error) == 404:
                return None
            raise
        return {**reply, "Key": key, "Size": reply["ContentLength"]}

    async def _require_bucket(self, bucket: str) -> None:
        """HEAD gives the same bare 404 for a missing bucket as for a missing key."""
        async with self._bucket_lock:
            if bucket in self._existing_buckets:
                return
            try:
                await self._call("head_bucket", Bucket=bucket)
            except Exception as error:
                if errors.status(error) == 404:
                    raise LastingFault(f"the bucket {bucket!r} does not exist") from None
                if errors.is_passing(error) or not errors.status(error):
                    raise
                self._existing_buckets.add(bucket)  # refused, so it is there

    async def _call(self, operation: str, **arguments: Any) -> dict[str, Any]:
        try:
            async with self.source.request():
                reply: dict[str, Any] = await getattr(self.client, operation)(**arguments)
        except Exception as error:
            if errors.is_throttling(error):
                self.source.slow_down()
            if isinstance(error, TypeError | AttributeError) and _is_under_moto():
                raise LastingFault(
                    "moto's mock_aws cannot answer the asynchronous client that this sensor uses. Start "
                    "moto.server.ThreadedMotoServer instead, and set AWS_ENDPOINT_URL to its address."
                ) from None
            raise
        self._existing_buckets.add(arguments["Bucket"])
        return reply
