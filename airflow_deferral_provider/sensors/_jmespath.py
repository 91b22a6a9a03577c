"""Checks the JMESPath expressions of the HTTP sensor and the job operator."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any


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
