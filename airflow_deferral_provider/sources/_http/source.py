from __future__ import annotations

import hashlib
import time
from contextlib import suppress
from typing import Any

from airflow_deferral_provider._errors import LastingFault, PassingFault
from airflow_deferral_provider._secrets import masked
from airflow_deferral_provider.sources._answer import Answer, Condition
from airflow_deferral_provider.sources._base import Source, class_names
from airflow_deferral_provider.sources._http.client import Client

MAX_RETRY_AFTER = 3600.0
_BROKEN_CONNECTION = {"ClientConnectionError", "ClientPayloadError"}


class HttpSource(Source):
    """
    Condition: ``{"method", "endpoint", "request_params", "headers", "request_kwargs", "not_yet_codes",
    "outage_codes", "success_when", "failure_when", "read_body"}``.
    """

    async def open(self) -> None:
        self._client = Client(self)
        await self._client.open()

    async def close(self) -> None:
        await self._client.close()

    async def check(self, condition: Condition) -> Answer:
        response = await self._client.send(condition, read_body=condition["read_body"])
        status, until = f"{response.status_code}:{response.reason}", retry_after(response)
        if response.status_code >= 400 and self._client.options.get("check_response", True):
            if status.startswith(tuple(condition["not_yet_codes"])):
                return Answer("not_yet", note=f"HTTP {response.status_code}", until=until)
            if response.status_code in (429, 503):
                self._rate.slow_down()
            if status.startswith(("5", "408", "429", *condition["outage_codes"])):
                raise PassingFault(describe(response), until)
            raise LastingFault(describe(response))
        answer = await self.in_thread(self._conclude, condition, response)
        return answer._replace(until=until, details=response if self._on_worker else None)

    def _conclude(self, condition: Condition, response: Any) -> Answer:
        import jmespath

        success_when, failure_when = condition["success_when"], condition["failure_when"]
        if success_when or failure_when:
            body = json_body(response)
            # Only a worker quotes the body: what a trigger knows may end up in an event.
            state = f"; the response is {masked(body)!r:.300}" if self._on_worker else ""
            if failure_when and body is not None and jmespath.search(failure_when, body):
                return Answer("failed", note=f"`{failure_when}` holds{state}", fingerprint="failed")
            if success_when and (body is None or not jmespath.search(success_when, body)):
                return Answer("not_yet", note=f"`{success_when}` does not hold{state}")
        versions = [response.status_code, *map(response.headers.get, ("etag", "last-modified"))]
        digest = hashlib.sha256(repr(versions).encode() + response.content).hexdigest()[:16]
        return Answer("found", {"status_code": response.status_code}, fingerprint=digest)

    def is_passing(self, error: BaseException) -> bool:
        kinds = class_names(error)
        if kinds & {"SSLCertVerificationError", "ClientSSLError"}:
            return False
        # A reply that breaks off in its headers is reported as a malformed one.
        return bool(kinds & {*_BROKEN_CONNECTION, "HttpProcessingError"}) or super().is_passing(error)


def describe(response: Any) -> str:
    return f"the server answered HTTP {response.status_code} {response.reason:.100}"


def json_body(response: Any) -> Any:
    """None if the body is empty, as in a bare 202."""
    try:
        return response.json() if response.content.strip() else None
    except ValueError:
        kind = response.headers.get("content-type", "of no type")
        raise LastingFault(f"{describe(response)} with a body that is not JSON ({kind:.100})") from None


def retry_after(response: Any) -> float | None:
    """The time that a Retry-After header names."""
    from email.utils import parsedate_to_datetime

    text, now = response.headers.get("retry-after", "").strip(), time.time()
    with suppress(ValueError, OverflowError):
        moment = now + int(text) if text.isdigit() else parsedate_to_datetime(text).timestamp()
        return min(moment, now + MAX_RETRY_AFTER)
    return None
