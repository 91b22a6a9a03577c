"""
Gives each run the memory that a new parse would give it. A real parse would undo the test's patches.

Before a run, we note what is in everything that the user's code can reach from the sensor. Afterwards we put
that back. The objects stay the same ones, so what the test does to them between two runs holds.
"""

from __future__ import annotations

import ast
import copy
import inspect
import itertools
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import CellType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import NonCallableMock

from airflow_deferral_provider._adoption import classifier
from airflow_deferral_provider._traces.marks import fill
from airflow_deferral_provider._traces.snapshot import WRAPPERS, is_users, package_of


class Caller(NamedTuple):
    """The test, whose own variables and fakes are no part of the sensor's memory."""

    files: set[str]
    #: What its variables hold, by id.
    objects: dict[int, Any]

    @classmethod
    def now(cls) -> Caller:
        frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
        variables = [each for frame in frames for each in (*frame.f_locals.items(), *frame.f_globals.items())]
        # pytest keeps each part of an assert statement under a name such as "@py_assert1".
        held = [value for name, value in variables if name.isidentifier()]
        return cls({frame.f_code.co_filename for frame in frames}, {id(value): value for value in held})

    def has(self, value: Any) -> bool:
        """Whether it is one of the test's own objects, functions or modules."""
        if inspect.isfunction(value):
            is_autospec = isinstance(vars(value).get("mock"), NonCallableMock)
            return is_autospec or self.has_file(value.__code__.co_filename)
        if inspect.ismodule(value):
            return self.has_file(getattr(value, "__file__", None) or "")
        return id(value) in self.objects

    def has_file(self, file: str) -> bool:
        return file in self.files or Path(file).name == "conftest.py"


@contextmanager
def newly_parsed(sensor: Any, caller: Caller) -> Iterator[Any]:
    """A copy of the sensor, ready to run. Whatever it remembers is forgotten at the end of the block."""
    with ExitStack() as undo:
        # In poke mode there is only one run, in the middle of which the test changes things.
        if not (classifier.is_ours(sensor) and classifier.of_ours(sensor).mode == "poke"):
            _Memory(sensor, caller, undo).note_all()
        yield sensor.prepare_for_execution()


class _Memory:
    """Leaves in ``undo`` a step that restores each place in which the sensor's code could remember."""

    def __init__(self, sensor: Any, caller: Caller, undo: ExitStack) -> None:
        self._roots = [vars(sensor), type(sensor)]
        self._caller, self._undo = caller, undo
        #: The ids of the namespaces that have been noted. Each function leads to its module's again.
        self._modules: set[int] = set()
        own_code = [*type(sensor).__mro__, *filter(inspect.isfunction, vars(sensor).values())]
        #: These are the user's even if they are installed.
        self._packages = {package_of(each.__module__) for each in own_code}

    def note_all(self) -> None:
        seen: dict[int, Any] = {}
        pending = list(self._roots)
        while pending:
            if id(value := pending.pop()) not in seen:
                seen[id(value)] = value
                pending += self._note(value)

    def _note(self, value: Any) -> Iterable[Any]:
        """Returns what can be reached from the value."""
        kind = type(value)  # Not isinstance(), which would wake a lazy proxy.
        if issubclass(kind, NonCallableMock):
            return ()
        if issubclass(kind, dict):
            return self._note_names(value.copy, value.__setitem__, value.__delitem__)
        if issubclass(kind, list | set | deque):
            self._undo.callback(_refill, value, items := list(value))
            return items
        if issubclass(kind, tuple | frozenset):
            return value  # type: ignore[no-any-return]
        if kind in WRAPPERS:
            return [getattr(value, name) for name in WRAPPERS[kind]]
        if kind is CellType:
            return self._note_attributes(value, partial(_values_of, value, ["cell_contents"]))
        if kind is FunctionType:
            return self._note_function(value)
        if kind is ModuleType:
            return self._note_module(vars(value))
        if hasattr(kind, "cache_clear") and self._is_users(value.__module__):
            self._undo.callback(value.cache_clear)
            return [value.__wrapped__]
        if issubclass(kind, type) and self._is_users(value.__module__):
            return [*self._note_attributes(value, partial(_variables, vars(value))), *value.__bases__]
        if (kind is SimpleNamespace or self._is_users(kind.__module__)) and id(
            value
        ) not in self._caller.objects:
            slots = [name for name, _ in inspect.getmembers_static(kind, _is_slot) if name != "__dict__"]
            in_slots = self._note_attributes(value, partial(_values_of, value, slots))
            return [kind, getattr(value, "__dict__", None), *in_slots]
        return ()

    def _note_function(self, function: Any) -> Iterable[Any]:
        if self._caller.has(function):
            return ()
        if not self._is_users(function.__globals__.get("__name__"), function.__code__.co_filename):
            return [vars(function).get("__wrapped__")]
        own = [vars(function), function.__closure__, function.__defaults__, function.__kwdefaults__]
        return [*own, *self._note_module(function.__globals__)]

    def _note_module(self, names: dict[str, Any]) -> Iterable[Any]:
        file = names.get("__file__") or ""
        if id(names) in self._modules or self._caller.has_file(file):
            return ()
        self._modules.add(id(names))
        if not self._is_users(names.get("__name__"), file):
            return ()
        return self._note_names(partial(_variables, names), names.__setitem__, names.__delitem__)

    def _note_attributes(self, owner: Any, read: Callable[[], dict[str, Any]]) -> Iterable[Any]:
        return self._note_names(read, partial(setattr, owner), partial(delattr, owner))

    def _note_names(
        self,
        read: Callable[[], Mapping[Any, Any]],
        assign: Callable[[Any, Any], None],
        delete: Callable[[Any], None],
    ) -> Iterable[Any]:
        before = {name: _kept(value) for name, value in read().items()}

        def restore() -> None:
            now = read()
            for name in now.keys() - before.keys():
                delete(name)
            for name, value in before.items():
                if name not in now or now[name] is not value:
                    assign(name, value)

        self._undo.callback(restore)
        return before.values()

    def _is_users(self, module: str | None, file: str | None = None) -> bool:
        return is_users(module, file, self._packages)


def _is_slot(attribute: Any) -> bool:
    return isinstance(attribute, MemberDescriptorType)


def _variables(names: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in names.items() if not name.startswith("__")}


def _values_of(owner: Any, names: Iterable[str]) -> dict[str, Any]:
    """Of those slots or cells that are not empty."""
    values = {}
    for name in names:
        with suppress(AttributeError, ValueError):
            values[name] = getattr(owner, name)
    return values


def _kept(value: Any) -> Any:
    """An iterator cannot be wound back, so a copy will take its place."""
    if issubclass(type(value), Iterator) and not issubclass(type(value), NonCallableMock):
        with suppress(Exception):
            if type(value) is itertools.count:  # From Python 3.14, only its repr says where it is.
                return itertools.count(
                    *ast.literal_eval(repr(value).replace("count(", "[").replace(")", "]"))
                )
            return copy.copy(value)
    return value


def _refill(container: Any, items: list[Any]) -> None:
    if list(map(id, container)) != list(map(id, items)):
        container.clear()
        fill(container, items)
