from __future__ import annotations

import asyncio
import ssl
from collections.abc import Sequence
from typing import Any

from airflow_deferral_provider._errors import LastingFault
from airflow_deferral_provider.sources._answer import Answer, Condition
from airflow_deferral_provider.sources._base import Source, causes
from airflow_deferral_provider.sources._matches import answer_for
from airflow_deferral_provider.sources._s3.client import make_client, make_hook
from airflow_deferral_provider.sources._s3.targets import Target

_THROTTLED = ("SlowDown", "Throttling", "ThrottlingException", "RequestLimitExceeded", "503", "429")
_BUCKET_CHECK_INTERVAL = 300.0


class S3Source(Source):
    """
    Condition: ``{"keys": [[bucket, key], ...], "match": "exact" | "wildcard" | "regex",
    "forbidden_means_missing", "metadata_keys"}`` and the rules of ``Matches``.
    """

    _client: Any = None

    async def open(self) -> None:
        await self._require("s3", "aiobotocore.session", "airflow.providers.amazon.aws.hooks.s3")
        hook = self._custom_hook or await self.in_thread(make_hook, self.connection, self.options)
        self._client = await self.in_thread(make_client, hook, self._concurrency, self.in_thread)
        self._payer = {"RequestPayer": "requester"} if getattr(hook, "_requester_pays", False) else {}
        #: When each bucket was last known to exist.
        self._bucket_seen: dict[str, float] = {}
        self._bucket_lock = asyncio.Lock()

    async def close(self) -> None:
        if self._client is not None:
            await self._client.close()

    async def check_many(self, conditions: Sequence[Condition]) -> Sequence[Answer | Exception]:
        return await self._each(self.check, conditions)

    async def check(self, condition: Condition) -> Answer:
        targets = [Target(condition, bucket, key) for bucket, key in condition["keys"]]
        for target in targets:
            await (self._head(target) if condition["match"] == "exact" else self._scan(target))
        answer = answer_for(condition, {target.url: target.matches for target in targets})
        if answer.state == "found" and self._keeps_details(condition):
            return answer._replace(details=[await self._metadata(target) for target in targets])
        return answer

    def is_passing(self, error: BaseException) -> bool:
        if status := _status(error):
            return status >= 500 or status in (408, 429) or _code(error) in (*_THROTTLED, "RequestTimeout")
        chain = list(causes(error))
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in chain):
            return False
        # By name, since botocore may be what is missing.
        kinds = {kind.__name__ for cause in chain for kind in type(cause).__mro__}
        broken = {"ConnectionError", "HTTPClientError", "ClientPayloadError", "ResponseParserError"}
        return bool(kinds & broken) or super().is_passing(error)

    def _is_denied(self, error: BaseException) -> bool:
        return any(_status(c) in (400, 401, 403) or "Credential" in type(c).__name__ for c in causes(error))

    def _keeps_details(self, condition: Condition) -> bool:
        return self._on_worker and bool(condition.get("metadata_keys"))

    async def _call(self, operation: str, **arguments: Any) -> dict[str, Any]:
        try:
            async with self.request():
                reply: dict[str, Any] = await getattr(self._client, operation)(**arguments)
        except Exception as error:
            if _code(error) in _THROTTLED:
                self._rate.slow_down()
            raise
        self._bucket_seen[arguments["Bucket"]] = asyncio.get_running_loop().time()
        return reply

    async def _head(self, target: Target) -> None:
        try:
            reply = await self._call("head_object", Bucket=target.bucket, Key=target.key, **self._payer)
        except Exception as error:
            if _status(error) == 404:
                await self._require_bucket(target.bucket)
            elif _status(error) != 403:
                raise
            elif not target.condition["forbidden_means_missing"]:
                raise LastingFault(
                    f"S3 answered 403 Forbidden for {target.url}. Either the credentials are wrong, or the "
                    "key is missing and the role lacks s3:ListBucket, without which S3 will not say so. In "
                    "that case grant it, or pass forbidden_means_missing=True."
                ) from error
        else:
            entry = {**reply, "Key": target.key, "Size": reply["ContentLength"]}
            target.add(entry, self._keeps_details(target.condition))

    async def _require_bucket(self, bucket: str) -> None:
        """HEAD gives the same bare 404 for a missing bucket as for a missing key."""
        async with self._bucket_lock:
            now = asyncio.get_running_loop().time()
            if bucket in self._bucket_seen and now < self._bucket_seen[bucket] + _BUCKET_CHECK_INTERVAL:
                return
            try:
                await self._call("head_bucket", Bucket=bucket)
            except Exception as error:
                if _status(error) == 404:
                    raise LastingFault(f"the bucket {bucket!r} does not exist") from None
                if self.is_passing(error) or not _status(error):
                    raise
                self._bucket_seen[bucket] = now  # refused, so it is there

    async def _scan(self, target: Target) -> None:
        pattern, prefix = target.pattern(), target.prefix
        if target.bucket.endswith("--x-s3"):  # a directory bucket lists whole folders only
            prefix = prefix[: prefix.rfind("/") + 1]
        cursor: dict[str, str] = {}
        while not target.matches.enough:
            page = await self._call(
                "list_objects_v2", Bucket=target.bucket, Prefix=prefix, **cursor, **self._payer
            )
            for entry in page.get("Contents", ()):
                if pattern.match(entry["Key"]) and not target.matches.enough:
                    target.add(entry, self._keeps_details(target.condition))
            if not page.get("IsTruncated"):
                return
            cursor = {"ContinuationToken": page["NextContinuationToken"]}

    async def _metadata(self, target: Target) -> list[dict[str, Any]]:
        """For ``check_fn``: the ``metadata_keys`` of each match, from HEAD where a listing lacks them."""
        wanted = target.condition["metadata_keys"]

        async def describe(entry: dict[str, Any]) -> dict[str, Any] | None:
            if "ContentLength" not in entry and not set(wanted) <= set(entry):
                try:
                    entry |= await self._call(
                        "head_object", Bucket=target.bucket, Key=entry["Key"], **self._payer
                    )
                except Exception as error:
                    if _status(error) != 404:
                        raise
                    return None  # gone since it was listed
            return entry if "*" in wanted else {name: entry.get(name) for name in wanted}

        files = []
        for result in await self._each(describe, target.matches.details):
            if isinstance(result, Exception):
                raise result
            files += [result] if result else []
        return files


def _response(error: BaseException) -> dict[str, Any]:
    response = getattr(error, "response", None)
    return response if isinstance(response, dict) else {}


def _status(error: BaseException) -> int:
    return int(_response(error).get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


def _code(error: BaseException) -> str:
    return str(_response(error).get("Error", {}).get("Code"))
