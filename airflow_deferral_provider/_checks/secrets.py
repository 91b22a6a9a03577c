"""Keeps secrets out of what is stored and shown."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider._contract.plain import decode, fingerprint, is_plain, printable, readable

if TYPE_CHECKING:
    from airflow_deferral_provider._airflow.sdk import Connection


#: Besides what Airflow's masker knows, a name that ends in one of these words stands for a secret.
_SECRET_NAME = re.compile(
    r"(?:^|_)(?:auth|cookie|credential|jwt|sig|signature|subscription_key|functions_key"
    r"|account_?key|connection_string)s?$"
)
#: An Authorization value, a JSON web token, or a password in a URL.
_SECRET_VALUE = re.compile(
    r"(?i:^bearer \S+$)|^Basic [\w+/]{8,}=*$|\beyJ[\w-]{8,2000}\.eyJ|://[^/@:\s]*:[^/@\s]+@"
)
#: In a query, a form or JSON.
_NAME_IN_TEXT = re.compile(r"""(?:^|[?&;])([\w-]+)=|"([\w-]+)"\s*:""")
#: A name and its value in running text, as in ``token=abc``, ``'token': 'abc'`` or ``Auth: Token abc``.
_NAMED_VALUE = re.compile(
    r"""(?<![\w-])([\w-]+)(?: ?= ?|["']?\s*:\s*)"""
    r"""(?=("[^"]*"|'[^']*'|(?i:(?:token|api-?key|bearer|basic|digest|oauth) )?[^\s&,;'"]+))"""
)
#: What says where a connection string or a URL leads.
_PLACE = re.compile(
    r"(?i)(?:^|[\s;])(?:host|server|data source|account_?name|port|dbname|database)=([^\s;]+)"
    r"|://(?:\S*@)?([^\s/?#;]+)"
)
_BARE_CREDENTIAL = re.compile(
    r"(?<=\b[Bb]earer )[\w.~+/=-]{8,}|(?<=\bBasic )(?![a-z]+\b)[\w+/]{8,}=*|\beyJ[\w-]{8,2000}\.eyJ[\w.-]*"
    r"|(?<=://)[^/@:\s]*:[^/@\s]+(?=@)"
)


def can_store(name: str, value: Any) -> bool:
    """Whether a named value is JSON that Airflow can carry, with no secret in it."""
    if not is_plain(value) or readable(value) != value:
        return False
    # An id is no secret, though the password "postgres" gets "postgres_default" masked.
    if name.endswith("conn_id"):
        return True
    named = {name: decode(value)}  # encoding can part a secret from its name
    # Elsewhere, a list of pairs is no list of names and values: think of buckets and keys.
    may_be_pairs = any(word in name for word in ("param", "header", "kwargs"))
    return masked(named) == named and not _holds_a_credential(named[name], may_be_pairs)


def _holds_a_credential(value: Any, may_be_pairs: bool) -> bool:
    """Finds what the masker overlooks, because it looks only at the keys of dicts and at known values."""
    if isinstance(value, str | bytes):
        text = value if isinstance(value, str) else value.decode(errors="replace")
        names = {"".join(found) for found in _NAME_IN_TEXT.findall(text)}
        return bool(_SECRET_VALUE.search(text)) or any(map(_is_sensitive, names))
    if not isinstance(value, list | tuple | dict):
        return False
    items = list(value.items() if isinstance(value, dict) else value)
    if isinstance(value, dict) or may_be_pairs:
        pairs = [item for item in items if isinstance(item, list | tuple) and len(item) == 2]
        if any(given and _is_sensitive(str(name)) for name, given in pairs):
            return True
    parts = value.values() if isinstance(value, dict) else value
    return any(_holds_a_credential(part, may_be_pairs) for part in parts)


def _is_sensitive(name: str) -> bool:
    name = name.lower().replace("-", "_")
    return bool(_SECRET_NAME.search(name)) or masked({name: "x"}) != {name: "x"}


def shown(value: Any) -> str:
    """The beginning of a value, without its secrets."""
    return printable(f"{without_secrets(value)!r:.300}")


def without_secrets(value: Any) -> Any:
    """As plain JSON, for people to read."""
    return _hidden(masked(readable(value)))


def _hidden(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: "***" if _is_sensitive(name) else _hidden(item) for name, item in value.items()}
    if isinstance(value, list):
        if len(value) == 2 and isinstance(value[0], str) and _is_sensitive(value[0]):
            return "***"
        return [_hidden(item) for item in value[:100]]
    return "***" if _holds_a_credential(value, may_be_pairs=False) else value


def digest_of(connection: Connection | None) -> str:
    """Changes when a connection is pointed elsewhere. It is stored, so no secret goes into it."""
    if connection is None:
        return ""
    extra = {}
    for name, value in connection.extra_dejson.items():
        has_one_in_its_text = isinstance(value, str) and without_credentials(value) != printable(value)
        if not (has_one_in_its_text or _holds_a_credential([(name, value)], True)):
            extra[name] = value
        elif isinstance(value, str) and (places := _PLACE.findall(value)):
            extra[name] = ["".join(place) for place in places]
    place = [connection.conn_type, connection.host, connection.port, connection.schema, connection.login]
    return fingerprint([place, extra])


def scrub(message: str, connection: Connection | None) -> str:
    """Take secrets, and whatever a driver quoted from its connection, out of an error message."""
    message = masked(message)  # first: a secret that has been changed is no longer known
    if connection is not None:
        parts = [("password", connection.password), ("host", connection.host), ("login", connection.login)]
        # Short extras are switches such as "require", which are also ordinary words.
        parts += [(name, text) for name, text in _strings("extra", connection.extra_dejson) if len(text) > 7]
        for name, text in sorted(parts, key=lambda part: -len(part[1] or "")):
            if text:
                # The login may well be "postgres", which is also the name of one of this package's extras.
                word = rf"(?<!\w)(?<!-provider\[){re.escape(text)}(?!\w)"
                message = re.sub(word, f"<{name}>".replace("\\", ""), message)
    # A query may hold a token of any name, and requests quotes one without the URL's beginning.
    return without_credentials(re.sub(r"(/[^\s?/]*\?|\?(?=[^\s'\"?=]+=))[^\s'\"]+", r"\1...", message))


def without_credentials(text: str) -> str:
    """Takes out what is a secret by its form or its name, where the masker knows only values."""
    text, parts, end = _BARE_CREDENTIAL.sub("***", text), [], 0
    for found in _NAMED_VALUE.finditer(text):
        if found.start() >= end and found[2].strip("'\"*") and _is_sensitive(found[1]):
            parts += [text[end : found.end()], "***"]
            end = found.end(2)
    return printable("".join([*parts, text[end:]]))


def _strings(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _strings(key, item)
