from __future__ import annotations

import hashlib
import re
from collections.abc import Hashable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider._backends.conditions import HttpCondition
from airflow_deferral_provider._backends.http.client import Client
from airflow_deferral_provider._backends.http.reply import Reply
from airflow_deferral_provider.sources import (
    Answer,
    LastingFault,
    PassingFault,
    Source,
    causes,
    class_names,
    is_refused_certificate,
)

MAX_RETRY_AFTER = 3600.0
_BROKEN_CONNECTION = {"ClientConnectionError", "ClientPayloadError"}


#: A trigger keeps a body of up to this size, to tell when it changes.
_MAX_WATCHED_BYTES = 4096


class _Refused(LastingFault):
    """The server has turned the request down."""


class HttpSource(Source[HttpCondition]):
    async def open(self) -> None:
        self._client = Client(self)
        await self._client.open()

    async def close(self) -> None:
        await self._client.close()

    @classmethod
    def lane(cls, condition: HttpCondition) -> Hashable:
        """The first word of the path that says something: ``exports`` for ``api/v2/exports/7``."""
        words = re.findall("[a-z]+", condition["endpoint"].partition("?")[0].lower())
        return next((word for word in words if word not in ("api", "v")), None)

    @classmethod
    def has_effect(cls, condition: HttpCondition) -> bool:
        return condition["method"] not in ("GET", "HEAD")

    async def check(self, condition: HttpCondition) -> Answer:
        try:
            return await self._check(condition)
        except LastingFault as fault:
            if self.on_worker or not self.has_effect(condition) or isinstance(fault, _Refused):
                raise
            return Answer.failed(str(fault))  # the server may have acted, so no worker is to ask again

    async def _check(self, condition: HttpCondition) -> Answer:
        reply = await self._client.send(condition, read_body=condition["read_body"])
        status, until = f"{reply.status_code}:{reply.reason}", retry_after(reply, self.current_time())
        if reply.status_code >= 400 and self._client.options.get("check_response", True):
            if status.startswith(tuple(condition["not_yet_codes"])):
                return Answer.not_yet(f"HTTP {reply.status_code}", until=until)
            if reply.status_code in (429, 503):
                self.slow_down()
            missing = status.startswith(tuple(condition["outage_codes"]))
            if missing or status.startswith(("5", "408", "429")):
                raise PassingFault(describe(reply), until, missing=missing)
            raise _Refused(self._refusal(reply.response()))

        def conclude() -> Answer:
            with reply.body.turn():
                return self._conclude(condition, reply, until)

        try:
            return await self.in_thread(conclude, asks_airflow=False)
        finally:
            await reply.body.close()

    async def send_once(self, request: Any) -> Answer:
        """Follows no redirect. The details are the response, if there was one."""
        import aiohttp

        # Preparing it first tells a bad argument from a lost reply.
        await self.in_thread(self._client.first_hop, request)
        try:
            async with self.request():
                response = (await self._client.send(request, read_body=True, follow=False)).response()
        except Exception as error:
            unsent = aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError
            if any(isinstance(cause, unsent) for cause in causes(error)):
                raise
            return Answer.failed(f"{type(error).__name__}: {error}")
        if response.status_code == 429:
            raise PassingFault(describe(response), retry_after(response, self.current_time()))
        if response.status_code >= 300:
            return Answer.failed(self._refusal(response), details=response)
        return Answer.found(details=response)

    def _refusal(self, response: Any) -> str:
        """With the server's explanation, on a worker only: what a trigger knows may end up in an event."""
        if not (self.on_worker and response.content.strip()):
            return describe(response)
        return f"{describe(response)}: {masked(_content(response))!s:.300}"

    def _conclude(self, condition: HttpCondition, reply: Reply, until: float | None) -> Answer:
        response, body = reply.response(), None
        success_when, failure_when = condition["success_when"], condition["failure_when"]
        if success_when or failure_when:
            body = json_body(response)
            if failure_when and body is not None and _holds(failure_when, body):
                state = f"; the response is {masked(body)!r:.300}" if self.on_worker else ""
                return Answer.failed(f"`{failure_when}` holds{state}", fingerprint="failed", until=until)
            if success_when and (body is None or not _holds(success_when, body)):
                shown = body if self.on_worker or len(response.content) <= _MAX_WATCHED_BYTES else None
                return Answer.not_yet(f"`{success_when}` does not hold", until=until, shown=shown)
        versions = [response.status_code, *map(response.headers.get, ("etag", "last-modified"))]
        digest = hashlib.sha256(repr(versions).encode() + response.content).hexdigest()[:16]
        fields = {"fingerprint": digest, "until": until, "details": response if self.on_worker else None}
        if condition.get("return_body"):
            return Answer.found(body if self.on_worker else None, storable=False, **fields)
        shown = _content(response) if self.on_worker and condition["read_body"] else None
        return Answer.found({"status_code": response.status_code}, shown=shown, **fields)

    def is_passing(self, error: BaseException) -> bool:
        kinds = class_names(error)
        if is_refused_certificate(error) or "ClientSSLError" in kinds:
            return False
        # A reply that breaks off in its headers is reported as a malformed one.
        return bool(kinds & {*_BROKEN_CONNECTION, "HttpProcessingError"}) or super().is_passing(error)


def _content(response: Any) -> Any:
    try:
        return response.json()
    except ValueError:
        return response.text


def _holds(expression: str, body: Any) -> bool:
    import jmespath

    try:
        return bool(jmespath.search(expression, body))
    except (ValueError, TypeError) as error:
        # The error's own message quotes the body.
        reason = type(error).__name__
        if isinstance(error, jmespath.exceptions.JMESPathTypeError):
            reason = (
                f"{error.function_name}() takes {' or '.join(error.expected_types)}, not {error.actual_type}"
            )
    raise LastingFault(f"`{expression}` cannot be applied to the response: {reason}")


def describe(response: Any) -> str:
    return f"the server answered HTTP {response.status_code} {response.reason:.100}"


def json_body(response: Any) -> Any:
    """None if the body is empty, as in a bare 202."""
    try:
        # The hook is Python code, which lets the event loop's thread run during a long parse.
        return response.json(object_hook=lambda each: each) if response.content.strip() else None
    except ValueError:
        kind = response.headers.get("content-type", "of no type")
        raise LastingFault(f"{describe(response)} with a body that is not JSON ({kind:.100})") from None


def retry_after(response: Any, now: float) -> float | None:
    """The time that a Retry-After header names."""
    if not (text := response.headers.get("retry-after", "").strip()):
        return None
    with suppress(ValueError, OverflowError):
        moment = now + int(text) if text.isdigit() else parsedate_to_datetime(text).timestamp()
        return min(moment, now + MAX_RETRY_AFTER)
    return None
