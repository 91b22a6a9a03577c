"""
Asks again for a missing key by repeating the HEAD that botocore last signed for it.

Building, signing and parsing are four fifths of what a HEAD costs. The repeat goes through botocore's own
connections, and so through its proxies and certificates. Only a 404 is believed. After any other reply,
or none, the caller asks botocore as usual.

A bucket that refuses a repeat gets no more of them from that client. A request that got a 403 is never
repeated, because a 403 could also mean that the signature is too old.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from airflow_deferral_provider._airflow.clients import repeater_of_head
from airflow_deferral_provider._backends.s3 import errors

#: The requests that botocore has sent for the current HEAD. A redirect or a retry makes several.
_sent: ContextVar[list[Any]] = ContextVar("sent")


class Repeats:
    """S3 accepts a signature for 15 minutes, which is longer than a source's lifetime."""

    def __init__(self, client: Any) -> None:
        self._client = client
        #: By bucket and key: the request that got a 404 or, once it has been repeated, the call for that.
        self._signed: dict[tuple[str, str], Any] = {}
        #: Buckets that have refused a repeat, as a policy on the age of signatures does.
        self._refusing: set[str] = set()
        client.meta.events.register("before-send.s3.HeadObject", _note_sent)

    @contextmanager
    def learning(self, bucket: str, key: str) -> Iterator[None]:
        """Keep the HEAD that botocore sends in this block, if the block ends in a 404."""
        sent: list[Any] = []
        token = _sent.set(sent)
        try:
            yield
        except Exception as error:
            if sent and errors.status(error) == 404 and bucket not in self._refusing:
                self._signed[bucket, key] = sent[-1]
            raise
        finally:
            _sent.reset(token)

    def knows(self, bucket: str, key: str) -> bool:
        return (bucket, key) in self._signed and bucket not in self._refusing

    async def is_still_missing(self, bucket: str, key: str) -> bool:
        try:
            if not callable(head := self._signed.pop((bucket, key))):
                head = await repeater_of_head(self._client, head)
            async with head() as reply:
                status = reply.status
        except Exception:
            return False
        if status == 404:
            self._signed[bucket, key] = head
        elif 400 <= status < 429:
            self._refusing.add(bucket)
        return bool(status == 404)


def _note_sent(request: Any, **_: Any) -> None:
    _sent.get([]).append(request)
