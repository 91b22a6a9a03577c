"""Reads the arguments that name S3 keys and audit rows, for sensors and asset watchers alike."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider.sources import encode
from airflow_deferral_provider.sources.arguments import one_or_many, present, refuse, text

if TYPE_CHECKING:
    from airflow_deferral_provider._backends.conditions import AuditRows

# Not urlsplit, for which "?" and "#" end a key.
_URL_FORMS = (
    r"(?i:s3[an]?)://([^/]+)/+(.+)",
    r"https://s3[.-][^/]+/([^/]+)/(.+)",
    r"https://([^/]+?)\.s3[.-][^/]+/(.+)",
)
_MAX_KEY_BYTES = 1024
_MAX_KEYS = 10_000
_MAX_REGEX_SIZE = 10_000


def s3_keys(bucket_key: Any, bucket_name: Any, match: str) -> list[list[str]]:
    """Distinct ``[bucket, key]`` pairs."""
    given = one_or_many("bucket_key", bucket_key)
    if len(given) > _MAX_KEYS:
        raise refuse("the length of bucket_key", len(given), f"may be at most {_MAX_KEYS}")
    located = dict.fromkeys(_locate(text("bucket_key", key), bucket_name, match) for key in given)
    return [list(pair) for pair in located]


def _locate(key: str, bucket_name: Any, match: str) -> tuple[str, str]:
    written = key.lstrip().rstrip("\r\n")  # a Variable often ends in a newline
    url = next((found for form in _URL_FORMS if (found := re.fullmatch(form, written, re.DOTALL))), None)
    if bucket_name is None:
        if url is None:
            raise refuse("bucket_key", key, "must be an s3://bucket/key URL without bucket_name")
        bucket, key = url.groups()
    elif url is not None:
        raise refuse("bucket_key", key, "must be relative when bucket_name is given")
    else:
        bucket = text("bucket_name", bucket_name)
    if match == "regex":
        try:
            re.compile(key)
        except (re.error, OverflowError, RecursionError) as error:
            raise refuse("bucket_key", key, f"must be a regular expression ({error})") from None
        # The regex package writes counted repeats out in full, and those of groups multiply.
        of_groups = math.prod(int(count) or 1 for count in re.findall(r"\)\{(\d+)", key))
        if len(key) + of_groups * sum(map(int, re.findall(r"(?<!\))\{(\d+)", key)), 1) > _MAX_REGEX_SIZE:
            raise refuse("bucket_key", key, f"may stand for at most {_MAX_REGEX_SIZE} characters")
    elif len(key.encode()) > _MAX_KEY_BYTES:
        raise refuse("bucket_key", key, f"may have at most {_MAX_KEY_BYTES} bytes")
    elif re.fullmatch(r"""\[(['"]).*\1\]""", key, re.DOTALL):
        raise refuse("bucket_key", key, "needs render_template_as_native_obj=True to be a list")
    return bucket, key


def s3_options(region_name: Any, verify: Any, botocore_config: Any) -> dict[str, Any]:
    options = {
        "region_name": region_name or None,
        # A template makes text of a boolean, and text is the path of a CA bundle.
        "verify": {"True": True, "False": False, "None": None, "": None}.get(str(verify), verify),
        "botocore_config": encode(botocore_config),
    }
    return {name: value for name, value in options.items() if value is not None}


def audit_rows(
    conn_id: Any, audit_table: Any, match: Mapping[str, Any], status_column: Any, success_states: Any
) -> AuditRows:
    table = text("audit_table", audit_table).split(".")
    if not all(table):
        raise refuse("audit_table", audit_table, "must be a table or schema.table")
    return {
        "conn_id": text("conn_id", conn_id),
        "table": table,
        "match": {
            text("a column of match", name): _scalar(f"match[{name!r}]", match[name]) for name in match
        },
        "status_column": text("status_column", status_column),
        "success_states": states("success_states", success_states),
    }


def channel(name: str, value: Any) -> str | None:
    """The name of a PostgreSQL notification channel, if any."""
    if value is not None and len(text(name, value).encode()) > 63:
        raise refuse(name, value, "may have at most 63 bytes")
    return None if value is None else str(value)


def states(name: str, given: Any) -> list[Any]:
    return [_scalar(name, state) for state in one_or_many(name, given)]


def _scalar(name: str, value: Any) -> Any:
    if isinstance(value, list | tuple | set | Mapping):
        raise refuse(name, value, "must be a single value")
    return encode(present(name, value))
