"""What the HTTP sensor and the job operator have in common."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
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


def expression(name: str, text: str | None) -> str | None:
    """Refuse a bad JMESPath expression while the DAG is parsed."""
    if text is None:
        return None
    try:
        import jmespath.functions
    except ImportError:
        return text  # the task says which extra to install
    try:
        if not isinstance(text, str):
            raise ValueError("it is not a string")
        for node in _nodes(jmespath.compile(text).parsed):
            known: Any = jmespath.functions.Functions
            if node["type"] == "function_expression" and node["value"] not in known.FUNCTION_TABLE:
                raise ValueError(f"there is no function {node['value']}()")
            # These parse, but compare with a field of that name, which is null.
            other = node["children"][1] if node["type"] == "comparator" else {}
            if other.get("type") == "field" and (
                other["value"] in ("true", "false", "null")
                or re.search(rf'=\s*"{re.escape(other["value"])}"', text)
            ):
                raise ValueError(
                    "write a string in single quotes, 'done', and other values in backticks, `true`"
                )
    except ValueError as error:
        raise ValueError(f"{name}={text!r} is not a usable JMESPath expression: {error}") from None
    return text


def _nodes(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
        for child in node["children"]:
            yield from _nodes(child)
