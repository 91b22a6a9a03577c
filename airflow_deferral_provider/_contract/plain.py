"""Python values as plain JSON, which is all that Airflow stores alike in every version."""

from __future__ import annotations

import base64
import hashlib
import json
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

_TAG = "$type"
#: What the channel between a task or trigger and its supervisor can carry.
_LEAST_INT, _GREATEST_INT = -(2**63), 2**64 - 1
_UNSAFE = re.compile("[\0\ud800-\udfff]")
MAX_DEPTH = 50
MAX_VALUE_BYTES = 16 * 1024
#: Airflow's serializers refuse a dict that has one of these, or take it for one of their own objects.
_RESERVED_KEYS = ("__classname__", "__id__", "__var", "__source")

# The names are stored. datetime precedes date, of which it is a subclass.
_TYPES: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (timedelta, timedelta.total_seconds, lambda seconds: timedelta(seconds=seconds)),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "tuple": (tuple, lambda items: encode(list(items)), lambda items: tuple(decode(items))),
}


def encode(value: Any) -> Any:
    """Tag the types that JSON lacks, so that ``decode`` restores them. Unknown types stay as they are."""
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith(("$", "__")) for key in value):
            return {key: encode(item) for key, item in value.items()}
        # Such keys would be changed by JSON, or taken for a tag here or by Airflow's serializer.
        return {_TAG: "dict", "value": encode([list(pair) for pair in value.items()])}
    for name, (kind, write, _) in _TYPES.items():
        if isinstance(value, kind):
            return {_TAG: name, "value": write(value)}
    return value


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {_TAG, "value"}:
        with suppress(Exception):  # a user's condition may only look like this
            if value[_TAG] == "dict":
                return dict(decode(value["value"]))
            return _TYPES[value[_TAG]][2](value["value"])
    return {key: decode(item) for key, item in value.items()}


def is_plain(value: Any) -> bool:
    """Whether the value comes back from JSON unchanged."""
    try:
        return bool(json.loads(json.dumps(value, allow_nan=False)) == value)
    except (TypeError, ValueError):
        return False


def readable(value: Any, depth: int = 0) -> Any:
    """
    The nearest plain JSON to a value that a source read, in a form that all of Airflow's encoders take.

    The Airflow 3 triggerer exits when an event holds anything else.
    """
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value) if _LEAST_INT <= value <= _GREATEST_INT else str(Decimal(value))
    if isinstance(value, str):
        return _text_or_base64(_as_bytes(value)) if _UNSAFE.search(value) else str(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, Decimal):
        if not (value.is_finite() and _LEAST_INT <= value <= _GREATEST_INT):
            return str(value)
        if value == value.to_integral_value():
            return int(value)
        return float(value) if Decimal(str(float(value))) == value else str(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray | memoryview):
        return _text_or_base64(bytes(value))
    if depth < MAX_DEPTH and isinstance(value, Mapping):
        return {_key(str(key)): readable(item, depth + 1) for key, item in value.items()}
    if depth < MAX_DEPTH and isinstance(value, list | tuple):
        return [readable(item, depth + 1) for item in value]
    if depth < MAX_DEPTH and isinstance(value, set | frozenset):
        return sorted((readable(item, depth + 1) for item in value), key=repr)
    return printable(str(value))


def printable(text: str) -> str:
    """With escapes for what no encoder takes: NUL, and the bytes of a file's name that are not UTF-8."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def _key(key: str) -> str:
    return f"{key}_" if key in _RESERVED_KEYS else printable(key)


def _as_bytes(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")  # how Python holds such a name
    except UnicodeEncodeError:
        return text.encode(errors="surrogatepass")  # half of a pair, as JSON allows


def _text_or_base64(data: bytes) -> str | dict[str, str]:
    # A PostgreSQL metadata database refuses NUL in an XCom.
    if b"\0" not in data:
        try:
            return data.decode()
        except UnicodeDecodeError:
            pass
    return {"base64": base64.b64encode(data).decode()}


def fingerprint(value: Any) -> str:
    """A short digest that is the same in every process."""
    return hashlib.sha256(json.dumps(readable(value), sort_keys=True).encode()).hexdigest()[:16]


def shrunk(value: Any) -> Any:
    """As much of a plain value as an event takes."""
    if len(json.dumps(value)) <= MAX_VALUE_BYTES:
        return value
    if isinstance(value, list):
        return shrunk(value[: len(value) // 2])
    if isinstance(value, dict):
        share = MAX_VALUE_BYTES // len(value)
        small = {key: item if len(json.dumps(item)) <= share else None for key, item in value.items()}
        return small if len(json.dumps(small)) <= MAX_VALUE_BYTES else None
    return None
