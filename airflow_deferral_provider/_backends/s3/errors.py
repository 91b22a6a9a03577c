"""Reads botocore's errors, without importing it: it may be what is missing."""

from __future__ import annotations

from typing import Any

from airflow_deferral_provider.sources import causes, class_names, is_refused_certificate

_THROTTLED = ("SlowDown", "Throttling", "ThrottlingException", "RequestLimitExceeded", "503", "429")
_BROKEN_CONNECTION = {"ConnectionError", "HTTPClientError", "ClientPayloadError", "ResponseParserError"}


def _response(error: BaseException) -> dict[str, Any]:
    response = getattr(error, "response", None)
    return response if isinstance(response, dict) else {}


def status(error: BaseException) -> int:
    """The HTTP status; 0 if there was no reply."""
    return int(_response(error).get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


def code(error: BaseException) -> str:
    return str(_response(error).get("Error", {}).get("Code"))


def is_throttling(error: BaseException) -> bool:
    return code(error) in _THROTTLED


def is_passing(error: BaseException) -> bool:
    if status(error):
        return status(error) >= 500 or is_throttling(error) or code(error) in ("RequestTimeout", "408")
    if is_refused_certificate(error):
        return False
    return bool(class_names(error) & _BROKEN_CONNECTION)


def is_denied(error: BaseException) -> bool:
    return any(
        status(cause) in (400, 401, 403) or "Credential" in type(cause).__name__ for cause in causes(error)
    )
