"""A value as it is at one moment, in a form that shows whether it has changed since."""

from __future__ import annotations

import pickle
import re
from collections import deque
from collections.abc import Callable, Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from pathlib import PurePath
from types import ModuleType
from typing import Any, NamedTuple
from uuid import UUID

from airflow_deferral_provider._airflow.sensors import attributes_set_by

ATOMS = (bool, int, float, str, bytes, date, time, timedelta, Decimal, UUID, PurePath, Enum)
SEQUENCES = (list, tuple, deque)
SETS = (set, frozenset)
MAX_VALUES = 200_000
_MAX_DEPTH = 40
#: What has one of these may hold messages, or a place in a stream.
_LISTENING = ("subscribe", "get_message", "basic_consume", "recv")
_NAME_OF_A_CLIENT = re.compile("Hook|Client|Session|Connection|Engine|Resource|Api$|API$")


class TooMuch(Exception):
    """There are more values than can be compared around each poke."""


class Client:
    """The kind of mark of anything that talks to a server. Any process can make its own."""


class Mark(NamedTuple):
    kind: type
    #: An atom itself, the marks of a container's items, or for any other object a token of it.
    content: Any


NOTHING = Mark(type(None), None)
ABSENT = Mark(object, None)
CLIENT = Mark(Client, None)


class Marker:
    def __init__(self, follow: Callable[[Any, str], bool], is_outside: Callable[[Any], bool]) -> None:
        """:param follow: is given each object and its path, and returns whether it looks into that itself."""
        self._follow, self._is_outside = follow, is_outside
        self._count = 0
        #: The ids of the containers that are being marked, since one may hold itself.
        self._open: set[int] = set()
        #: The paths of iterators, whose position cannot be read.
        self.iterators: list[str] = []

    def mark(self, value: Any, path: str) -> Mark:
        kind = type(value)  # Not isinstance(), which would wake a lazy proxy.
        self._count += 1
        if self._count > MAX_VALUES or len(self._open) > _MAX_DEPTH:
            raise TooMuch
        if value is None or issubclass(kind, ATOMS):
            return Mark(kind, value)
        if id(value) in self._open or self._is_outside(value):
            return Mark(object, id(value))
        if issubclass(kind, (dict, *SEQUENCES, *SETS)):
            self._open.add(id(value))
            content = self._items_of(value, path)
            self._open.remove(id(value))
            return Mark(kind, content)
        if "Logger" in kind.__name__:
            return NOTHING
        is_followed = self._follow(value, path)
        if is_a_client(value) and not (is_followed and _remembers(value)):
            return CLIENT
        if issubclass(kind, Iterator) and not hasattr(kind, "fileno"):
            self.iterators.append(path)
        return Mark(object, id(value) if is_followed else _token_of(value))

    def _items_of(self, container: Any, path: str) -> Any:
        if isinstance(container, dict):
            return {key: self.mark(item, f"{path}[{_name(key)}]") for key, item in list(container.items())}
        if isinstance(container, SETS):
            return frozenset(container)
        return [self.mark(item, f"{path}[{index}]") for index, item in enumerate(list(container))]


def _name(key: Any) -> str:
    return str(key) if isinstance(key, ATOMS) else type(key).__name__


def is_same(one: Mark, other: Mark) -> bool:
    """A client that has been made, replaced or dropped is no change."""
    if one == other or (CLIENT in (one, other) and (one in (NOTHING, ABSENT) or other in (NOTHING, ABSENT))):
        return True
    if one.kind is not other.kind:
        return False
    if issubclass(one.kind, dict):
        keys = one.content.keys() | other.content.keys()
        pairs = ((one.content.get(key), other.content.get(key)) for key in keys)
        return all(is_same(a, b) if a and b else (a or b) == CLIENT for a, b in pairs)
    if issubclass(one.kind, SEQUENCES):
        return len(one.content) == len(other.content) and all(map(is_same, one.content, other.content))
    return False


def is_a_client(value: Any) -> bool:
    kind: type = type(value)
    if _is_a_clients_class(kind):
        return True
    # A thin wrapper has a client, its settings, and nothing in which to collect.
    is_code = callable(value) or kind is ModuleType
    parts: list[type] = [] if is_code else [type(part) for part in attributes_of(value).values()]
    others = [part for part in parts if not _is_a_clients_class(part)]
    return len(others) < len(parts) and all(part in (str, bool, type(None)) for part in others)


@lru_cache(1024)
def _is_a_clients_class(kind: type) -> bool:
    if issubclass(kind, Iterator | type):  # A file, a cursor and a generator have a position.
        return False
    if any(hasattr(kind, name) for name in _LISTENING):
        return False
    can_close = any(hasattr(kind, name) for name in ("close", "aclose", "disconnect"))
    return can_close or any(_NAME_OF_A_CLIENT.search(each.__name__) for each in kind.__mro__)


def _remembers(client: Any) -> bool:
    """Whether one of the user's own holds more than its settings and other clients."""
    methods = (each for cls in type(client).__mro__ for name, each in vars(cls).items() if name != "__init__")
    set_later = set().union(*map(attributes_set_by, methods))
    return any(
        isinstance(value, list | set | deque)
        or (name in set_later and value is not None and not is_a_client(value))
        for name, value in attributes_of(client).items()
    )


def texts_in(mark: Mark) -> set[str]:
    if issubclass(mark.kind, (dict, *SEQUENCES)):
        items = mark.content.values() if issubclass(mark.kind, dict) else mark.content
        return set().union(*map(texts_in, items))
    return {mark.content} if isinstance(mark.content, str) else set()


def attributes_of(value: Any) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def _token_of(value: Any) -> Any:
    """For an object of a library. One that can be compared is data, such as a table or an array."""
    kind = type(value)
    try:
        if kind.__module__.partition(".")[0] == "airflow":
            return id(value)
        if kind.__eq__ is not object.__eq__:  # type: ignore[comparison-overlap]
            return hash(pickle.dumps(value))
        size = getattr(kind, "__len__", None) or getattr(kind, "qsize", None)
        return id(value), size and size(value)
    except Exception:
        return id(value)


def fill(container: Any, items: Any) -> None:
    (container.update if isinstance(container, dict | set) else container.extend)(items)
