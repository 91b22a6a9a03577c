"""
The part of a snapshot that is stored, as JSON, so that a later process starts from the same values.

A pin is ``[form, content]``. Where a value is left out, the later process keeps what its own parse gives.
"""

from __future__ import annotations

import json
import linecache
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

from airflow_deferral_provider._checks.secrets import can_store
from airflow_deferral_provider._contract import plain
from airflow_deferral_provider._traces.bytecode import parameters_of
from airflow_deferral_provider._traces.marks import (
    ATOMS,
    CLIENT,
    NOTHING,
    SEQUENCES,
    SETS,
    Mark,
    attributes_of,
    fill,
    is_same,
)
from airflow_deferral_provider._traces.snapshot import SENSOR, Place, Snapshot, is_users
from airflow_deferral_provider._traces.types import like

#: Each is ``[owner, name, pin]``.
Pins = Sequence[Any]

MAX_KIB = 64
_LEFT_OUT = None
_CONTAINERS: dict[str, type] = {"dict": dict, "list": list, "tuple": tuple, "set": set}


class Unstorable(Exception):
    def __init__(self, place: Place) -> None:
        self.place = place


class _CannotPin(Exception):
    pass


def of_changes(now: Snapshot, parsed: Snapshot, dag_file: str) -> Pins:
    """All that has changed since the parse. Raises ``Unstorable`` unless every bit of it can be stored."""
    pinner, pins = _Pinner(now, dag_file), []
    for place in now.changed_since(parsed):
        try:
            pins.append([*place, pinner.pin(now.at(place), parsed.at(place), place[1])])
        except _CannotPin:
            raise Unstorable(place) from None
        if len(json.dumps(pins)) > MAX_KIB * 1024:
            raise Unstorable(place)
    return pins


def of_the_parse(parsed: Snapshot, places: Iterable[Place], dag_file: str) -> Pins:
    """What another parse might give otherwise. The smallest values come first, as far as there is room."""
    pinner = _Pinner(parsed, dag_file)
    found = ([*place, pinner.pin(parsed.at(place), parsed.at(place), place[1])] for place in sorted(places))
    pins, room = [], MAX_KIB * 1024
    for size, each in sorted(((len(json.dumps(each)), each) for each in found), key=lambda pair: pair[0]):
        if each[2] is not _LEFT_OUT and (room := room - size) >= 0:
            pins.append(each)
    return pins


def restore(snapshot: Snapshot, pins: Pins) -> None:
    for place, value in differences(snapshot, pins):
        snapshot.put(place, value)


def differences(snapshot: Snapshot, pins: Pins) -> Iterator[tuple[Place, Any]]:
    """The places that do not have their pinned value, each with that value."""
    for owner, name, pin in pins:
        fresh = snapshot.value_at((owner, name))
        if (value := _restored(fresh, pin)) is not fresh:
            yield (owner, name), value


class _Pinner:
    def __init__(self, snapshot: Snapshot, dag_file: str) -> None:
        self._files = {dag_file, *snapshot.files}
        self._variables = set(os.environ.values())
        self._folder = os.path.dirname(dag_file)
        self._positional = parameters_of(snapshot.value_at((SENSOR, "python_callable")))

    @cached_property
    def _source(self) -> str:
        """Of all the user's modules, since a DAG file may import its constants."""
        files = {name: attributes_of(module).get("__file__") for name, module in list(sys.modules.items())}
        own = {file for name, file in files.items() if str(file).endswith(".py") and is_users(name, file, ())}
        return "".join(line for file in own | self._files for line in linecache.getlines(str(file)))

    def pin(self, now: Mark, parsed: Mark, name: str) -> Any:
        is_unchanged = is_same(now, parsed)
        if now == CLIENT or (is_unchanged and (now == NOTHING or self._need_not_be_stored(now.content))):
            return _LEFT_OUT
        try:
            return self._stored(now, parsed, name)
        except _CannotPin:
            if is_unchanged:
                return _LEFT_OUT
            raise

    def _need_not_be_stored(self, value: Any) -> bool:
        """Each process has this text already, or its own form of it. It may well be a secret."""
        if not isinstance(value, str | bytes | PurePath):
            return False
        text = os.fsdecode(value)
        is_written_there = any(f"{quote}{text}{quote}" in self._source for quote in "'\"")
        return is_written_there or text in self._variables or bool(self._folder and self._folder in text)

    def _stored(self, now: Mark, parsed: Mark, name: str) -> Any:
        # A later process can get a subclass, such as pendulum's, only from the value that it has there.
        if now.kind is not parsed.kind and not (_is_rebuilt(now.kind) and can_store(name, "x")):
            raise _CannotPin
        if now == NOTHING or issubclass(now.kind, ATOMS):
            return _atom(now.content, name)
        earlier = parsed.content if now.kind is parsed.kind else None
        if not can_store(name, "x"):
            raise _CannotPin
        if issubclass(now.kind, SETS):
            return ["set", sorted((_atom(item, name) for item in now.content), key=str)]
        if issubclass(now.kind, dict):
            items = [
                [_atom(key, ""), self.pin(item, (earlier or {}).get(key, _ABSENT), str(key))]
                for key, item in now.content.items()
            ]
            return _unless_empty("dict", items, [pin for _, pin in items], now, parsed)
        if issubclass(now.kind, SEQUENCES):
            before = [*(earlier or ()), *[_ABSENT] * len(now.content)]
            is_a_pair = len(now.content) == 2 and now.content[0].kind is str
            known = (
                self._positional if name == "op_args" else ["", now.content[0].content] if is_a_pair else []
            )
            names = [*known, *[""] * len(now.content)]
            items = list(map(self.pin, now.content, before, names))
            return _unless_empty(
                "tuple" if issubclass(now.kind, tuple) else "list", items, items, now, parsed
            )
        raise _CannotPin


_ABSENT = Mark(object, None)


def _is_rebuilt(kind: type) -> bool:
    is_builtin = kind.__module__ in ("builtins", "datetime", "decimal", "uuid")
    return (is_builtin and kind not in (object, frozenset)) or issubclass(kind, Path)


def _unless_empty(form: str, items: list[Any], pins: list[Any], now: Mark, parsed: Mark) -> Any:
    has_nothing = pins and all(pin is _LEFT_OUT for pin in pins) and is_same(now, parsed)
    return _LEFT_OUT if has_nothing else [form, items]


def _atom(value: Any, name: str) -> list[Any]:
    form, encoded = ("path", str(value)) if isinstance(value, PurePath) else ("atom", plain.encode(value))
    if not can_store(name, encoded):
        raise _CannotPin
    return [form, json.loads(json.dumps(encoded))]


def _restored(fresh: Any, pin: Any) -> Any:
    """``fresh`` itself, if it has the pinned value."""
    if pin is _LEFT_OUT:
        return fresh
    form, content = pin
    if form not in _CONTAINERS:
        value = Path(content) if form == "path" else plain.decode(content)
        with suppress(Exception):  # the DAG file has been edited, and has another kind of value there
            return fresh if type(fresh) is type(value) and fresh == value else like(fresh, value)
        return value
    base: Any = {"dict": dict, "set": SETS}.get(form, SEQUENCES)
    old: Any = fresh if issubclass(type(fresh), base) else _CONTAINERS[form]()
    items: Any
    if form == "set":
        items = {_restored(None, item) for item in content}
        is_kept = items == old
    elif form == "dict":
        pairs = ((_restored(None, key), item) for key, item in content)
        items = {key: _restored(old.get(key), item) for key, item in pairs if item or key in old}
        is_kept = items.keys() == old.keys() and all(items[key] is old[key] for key in old)
    else:
        items = list(map(_restored, [*old, *[None] * len(content)], content))
        is_kept = list(map(id, items)) == list(map(id, old))
    return old if is_kept else _refilled(old, items)


def _refilled(old: Any, items: Any) -> Any:
    if isinstance(old, tuple | frozenset):
        return getattr(type(old), "_make", type(old))(items)
    new = old.copy()
    new.clear()
    fill(new, items)
    return new
