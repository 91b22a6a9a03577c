"""
Asks again for a missing key by repeating the HEAD that botocore last signed for it.

Building, signing and parsing are four fifths of what a HEAD costs. The repeat goes through botocore's own
connections, and so through its proxies and certificates. Only a 404 is believed. After any other reply,
or none, the caller asks botocore as usual.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from airflow_deferral_provider.sources._s3 import errors

#: S3 accepts a signature for 15 minutes, and botocore renews credentials 10 or more before they expire.
REPEAT_FOR = 600.0

#: The requests that botocore has sent for the current HEAD. A redirect or a retry makes several.
_sent: ContextVar[list[Any]] = ContextVar("sent")


class _Period(NamedTuple):
    """All is forgotten at its end, and with that the keys that nobody awaits any more."""

    ends_at: float
    #: By bucket and key: the request that got a 404 or, once it has been repeated, the call that repeats it.
    signed: dict[tuple[str, str], Any]
    #: Buckets that have refused a repeat, as a policy on the age of signatures does.
    refusing: set[str]


class Repeats:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._now = asyncio.get_running_loop().time
        self._last_period = _Period(0.0, {}, set())
        client.meta.events.register("before-send.s3.HeadObject", _note_sent)

    def _period(self) -> _Period:
        if self._now() >= self._last_period.ends_at:
            self._last_period = _Period(self._now() + REPEAT_FOR, {}, set())
        return self._last_period

    @contextmanager
    def learning(self, bucket: str, key: str) -> Iterator[None]:
        """Keep the HEAD that botocore sends in this block, if the block ends in a 404."""
        period, sent = self._period(), list[Any]()
        token = _sent.set(sent)
        try:
            yield
        except Exception as error:
            if sent and errors.status(error) == 404 and bucket not in period.refusing:
                period.signed[bucket, key] = sent[-1]
            raise
        finally:
            _sent.reset(token)

    def knows(self, bucket: str, key: str) -> bool:
        period = self._period()
        return (bucket, key) in period.signed and bucket not in period.refusing

    async def is_still_missing(self, bucket: str, key: str) -> bool:
        period = self._period()
        try:
            if not callable(head := period.signed.pop((bucket, key))):
                head = await _sender(self._client, head)
            async with head() as reply:
                status = reply.status
        except Exception:
            return False
        if status == 404:
            period.signed[bucket, key] = head
        elif 400 <= status < 429:
            period.refusing.add(bucket)
        return bool(status == 404)


async def _sender(client: Any, request: Any) -> Callable[[], Any]:
    """
    What aiobotocore's ``send`` would do, less its conversions, which would nearly double the cost.

    These names are private. If one changes, no repeat succeeds, and botocore does all the asking.
    """
    from yarl import URL

    http = client._endpoint.http_session  # noqa: SLF001
    proxy = http._proxy_config.proxy_url_for(request.url)  # noqa: SLF001
    session = await http._get_session(proxy)  # noqa: SLF001
    headers = {name: v.decode() if isinstance(v, bytes) else v for name, v in request.headers.items()}
    headers["Accept-Encoding"] = "identity"
    return partial(session.head, URL(request.url, encoded=True), headers=headers, proxy=proxy)


def _note_sent(request: Any, **_: Any) -> None:
    _sent.get([]).append(request)
