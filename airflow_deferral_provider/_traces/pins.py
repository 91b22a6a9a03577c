"""
The part of a snapshot that is stored, as JSON, so that a later process starts from the same values.

A pin is ``[form, content]``. Where a value is left out, the later process keeps what its own parse gives.

Any text may be a secret, and whoever may read XComs can read pins. So a text is encrypted with Airflow's own
Fernet key, which is not in the database, unless Airflow shows it anyway or it is a name with a date in it.
Without a key, a text is kept only if it tells a date.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

from airflow_deferral_provider._checks import sealing
from airflow_deferral_provider._checks.secrets import can_store
from airflow_deferral_provider._contract import plain
from airflow_deferral_provider._traces import marks
from airflow_deferral_provider._traces.bytecode import parameters_of
from airflow_deferral_provider._traces.marks import ABSENT, ATOMS, CLIENT, NOTHING, SEQUENCES, SETS, Mark
from airflow_deferral_provider._traces.snapshot import SENSOR, Place, Snapshot
from airflow_deferral_provider._traces.types import like

#: Each is ``[owner, name, pin]``.
Pins = Sequence[Any]

MAX_KIB = 64
_LEFT_OUT = None
_CONTAINERS: dict[str, type] = {"dict": dict, "list": list, "tuple": tuple, "set": set}
#: As a command has, unlike a path or a time.
_HAS_SEVERAL_WORDS = re.compile(r"\s(?!\d\d:)")
_TELLS_A_DATE = re.compile(r"(?<![0-9A-Za-z])20\d\d([-/_]?)[01]\d\1[0-3]\d(?![0-9A-SU-Za-z])")


class Unstorable(Exception):
    def __init__(self, place: Place) -> None:
        self.place = place


class _CannotPin(Exception):
    pass


class Pinner:
    def __init__(self, parsed: Snapshot, dag_file: str, rendered: Collection[str] = ()) -> None:
        """:param rendered: the texts that templates have given, which Airflow stores too."""
        self._parsed, self._rendered = parsed, rendered
        self._folder = os.path.dirname(dag_file)
        self._positional = parameters_of(parsed.value_at((SENSOR, "python_callable")))

    def changes(self, now: Snapshot, is_wanted: Callable[[Mark], object] = lambda mark: True) -> Pins:
        """All that has changed since the parse. Raises ``Unstorable`` unless all of it can be stored."""
        pins = []
        for place in (each for each in now.changed_since(self._parsed) if is_wanted(now.at(each))):
            mark = NOTHING if now.at(place) == ABSENT else now.at(place)
            try:
                pins.append([*place, self._pin(mark, self._parsed.at(place), place[1])])
            except _CannotPin:
                raise Unstorable(place) from None
            if len(json.dumps(pins)) > MAX_KIB * 1024:
                raise Unstorable(place)
        return pins

    def of_the_parse(self, places: Iterable[Place]) -> Pins:
        """What another parse might give otherwise. The smallest values come first, while there is room."""
        at, pins, room = self._parsed.at, [], MAX_KIB * 1024
        found = ([*place, self._pin(at(place), at(place), place[1])] for place in sorted(places))
        for each in sorted(found, key=lambda each: len(json.dumps(each))):
            if each[2] is not _LEFT_OUT and (room := room - len(json.dumps(each))) >= 0:
                pins.append(each)
        return pins

    def _pin(self, now: Mark, parsed: Mark, name: str) -> Any:
        is_unchanged = marks.is_same(now, parsed)
        if now == CLIENT or (is_unchanged and (now == NOTHING or self._is_this_machines(now.content))):
            return _LEFT_OUT
        try:
            return self._stored(now, parsed, name)
        except _CannotPin:
            if is_unchanged:
                return _LEFT_OUT
            raise

    def _is_this_machines(self, value: Any) -> bool:
        """Each machine has its own form of it."""
        if not isinstance(value, str | PurePath) or value in self._rendered:
            return False
        return str(value) in self._variables or bool(self._folder and self._folder in str(value))

    @cached_property
    def _variables(self) -> set[str]:
        return set(os.environ.values())

    def _stored(self, now: Mark, parsed: Mark, name: str) -> Any:
        # A later process can get a subclass, such as pendulum's, only from the value that it has there.
        if not can_store(name, "x") or (now.kind is not parsed.kind and not _is_rebuilt(now.kind)):
            raise _CannotPin
        if now == NOTHING or issubclass(now.kind, ATOMS):
            return self._guarded(now.content, name)
        earlier = parsed.content if now.kind is parsed.kind else None
        if issubclass(now.kind, SETS):
            return ["set", [self._guarded(item, name) for item in now.content]]
        if issubclass(now.kind, dict):
            pins = {
                key: self._pin(item, (earlier or {}).get(key, ABSENT), str(key))
                for key, item in now.content.items()
            }
            form, items, inner = (
                "dict",
                [[_atom(key, ""), pin] for key, pin in pins.items()],
                [*pins.values()],
            )
        elif issubclass(now.kind, SEQUENCES):
            before = [*(earlier or ()), *[ABSENT] * len(now.content)]
            inner = items = list(map(self._pin, now.content, before, self._names_of(now.content, name)))
            form = "tuple" if issubclass(now.kind, tuple) else "list"
        else:
            raise _CannotPin
        return _LEFT_OUT if inner and not any(inner) and marks.is_same(now, parsed) else [form, items]

    def _names_of(self, items: list[Mark], name: str) -> list[str]:
        """A secret is known by its name."""
        is_a_pair = len(items) == 2 and items[0].kind is str
        known = self._positional if name == "op_args" else ["", items[0].content] if is_a_pair else []
        return [*known, *[""] * len(items)]

    def _guarded(self, value: Any, name: str) -> list[Any]:
        pin = _atom(value, name)
        is_text = isinstance(value, str | bytes | PurePath | UUID)
        if not is_text or not value or value in self._rendered:
            return pin
        fernet, tells_a_date = sealing.airflows_fernet(), _TELLS_A_DATE.search(str(value))
        if tells_a_date and (fernet is None or not _HAS_SEVERAL_WORDS.search(str(value))):
            return pin
        if fernet is None:
            raise _CannotPin
        return ["encrypted", fernet.encrypt(json.dumps(pin).encode()).decode()]


def _is_rebuilt(kind: type) -> bool:
    is_builtin = kind.__module__ in ("builtins", "datetime", "decimal", "uuid")
    return (is_builtin and kind not in (object, frozenset)) or issubclass(kind, Path)


def _atom(value: Any, name: str) -> list[Any]:
    form, encoded = ("path", str(value)) if isinstance(value, PurePath) else ("atom", plain.encode(value))
    if not can_store(name, encoded):
        raise _CannotPin
    return [form, json.loads(json.dumps(encoded))]


def restore(snapshot: Snapshot, pins: Pins) -> list[Place]:
    """Returns the places that keep their own values, because this machine has another Fernet key."""
    unreadable: list[Place] = []
    for place, value in differences(snapshot, pins, unreadable):
        snapshot.put(place, value)
    return unreadable


def differences(snapshot: Snapshot, pins: Pins, unreadable: list[Place]) -> Iterator[tuple[Place, Any]]:
    """The places that do not have their pinned value, each with that value."""
    for owner, name, pin in pins:
        fresh = snapshot.value_at(place := (owner, name))
        try:
            value = _restored(fresh, pin)
        except _CannotPin:
            unreadable.append(place)
        else:
            if value is not fresh or (pin and snapshot.at(place) == ABSENT):
                yield place, value


def _decrypted(token: str) -> Any:
    try:
        return json.loads(sealing.airflows_fernet().decrypt(token))
    except Exception:
        raise _CannotPin from None


def _restored(fresh: Any, pin: Any) -> Any:
    """``fresh`` itself, if it has the pinned value."""
    if pin is _LEFT_OUT:
        return fresh
    form, content = _decrypted(pin[1]) if pin[0] == "encrypted" else pin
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
    marks.fill(new, items)
    return new
