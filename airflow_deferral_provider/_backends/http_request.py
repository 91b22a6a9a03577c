"""Reads the arguments that say what an HTTP sensor or job is to send."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider.sources import arguments, encode

if TYPE_CHECKING:
    from airflow_deferral_provider._backends.conditions import HttpRequest


def http_request(
    task: Any, method: str, endpoint: str, params: Any = None, kwargs: Any = None
) -> HttpRequest:
    """The part of a condition that says what to send."""
    if not isinstance(task.headers, Mapping):
        raise arguments.refuse("headers", type(task.headers).__name__, "must be a dict")
    return {
        "conn_id": arguments.text("http_conn_id", task.http_conn_id),
        "options": {"extra_options": encode(task.extra_options)} if task.extra_options else {},
        "method": arguments.text("method", method).upper(),
        "endpoint": endpoint,
        "headers": {_as_text(name): _as_text(value) for name, value in task.headers.items()},
        "request_params": encode(params or {}),
        "request_kwargs": encode(kwargs or {}),
    }


def _as_text(part: Any) -> str | None:
    """Native rendering makes a number of "7", and base64 gives bytes. None leaves a header out."""
    return None if part is None else part.decode() if isinstance(part, bytes) else str(part)
