"""
Each place in which a poke could remember something, and what is in it now.

Those are the sensor's attributes, and what the user's own code can reach from there: closure cells, default
arguments, the globals that it names, and the attributes of its classes and objects. It enters no library.
"""

from __future__ import annotations

import gc
import importlib.util
import inspect
import os
import posix
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from airflow_deferral_provider._airflow import sdk, sensors
from airflow_deferral_provider._airflow.dag_files import plain_module_name
from airflow_deferral_provider._airflow.operators import code_behind
from airflow_deferral_provider._traces import marks
from airflow_deferral_provider._traces.bytecode import imports_in, names_in, words_in
from airflow_deferral_provider._traces.marks import ABSENT, CLIENT, Mark

#: The path of an owner, which is the same in every process, and a name within it.
Place = tuple[str, str]

SENSOR, CONTEXT, ENVIRONMENT, MODULE = "self", "context", "os.environ", "module "
_FOLDER = ("os", "getcwd()")
_NEVER_USERS = {"airflow", "airflow_deferral_provider", *sys.stdlib_module_names}
#: These run before or after the wait, on a worker.
_AROUND_THE_WAIT = ("execute", "execute_complete", "pre_execute", "post_execute", "on_kill")
#: The attributes in which each kind of wrapper keeps what it wraps.
WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    cached_property: ("func",),
    partial: ("func", "args", "keywords"),
}


class Snapshot:
    """
    Raises ``TooMuch``.

    :param is_outside: whether an object is no part of the wait, so that it is not looked into.
    """

    def __init__(
        self,
        sensor: Any,
        context: sensors.UsersPart | None = None,
        is_outside: Callable[[Any], bool] = lambda value: False,
    ) -> None:
        self._values: dict[Place, Any] = {}
        self.marks: dict[Place, Mark] = {}
        self._names: set[str] = set()
        self._words: set[str] = set()
        self._setters: dict[str, Callable[[str, Any], None]] = {}
        self._marker = marks.Marker(self._follow, is_outside)
        self._is_outside = is_outside
        #: By id. It holds each object, so that no id is used again.
        self._entered: dict[int, Any] = {id(sensor): sensor}
        self._pending: deque[Callable[[], None]] = deque()
        classes = sensors.own_classes(type(sensor))
        own_code = [*classes, *filter(inspect.isfunction, vars(sensor).values())]
        #: These are the user's even if they are installed.
        self._packages = {package_of(each.__module__) for each in own_code}
        self._entered |= {id(each): each for each in type(sensor).__mro__}

        self._add(SENSOR, sensors.own_attributes(sensor), vars(sensor).__setitem__)
        for cls in classes:
            self._enter_class(cls, leave_out=("__init__", *_AROUND_THE_WAIT))
        self._finish()
        #: What a poke may read, and so must find the same in each process.
        self.read_by_the_poke = set(self.marks)
        #: All that its code mentions, and the paths of the iterators that it can reach.
        self.names, self.iterators = set(self._names), list(self._marker.iterators)
        #: The texts and parameters in the user's part of that code, among which are the context's keys.
        self.words = set(self._words)

        for cls in classes:
            for name in _AROUND_THE_WAIT:
                self._marker.mark(vars(cls).get(name), f"{cls.__qualname__}.{name}")
        self._marker.mark(sensors.hooks_of(sensor), "hooks")
        if context:
            self._add(CONTEXT, context.read(), context.set)
        # No other machine is sure to have that folder, so it is marked as an object, which cannot be stored.
        self._setters[_FOLDER[0]] = lambda name, value: None
        self.marks[_FOLDER] = Mark(object, os.getcwd())
        self._setters[ENVIRONMENT] = _set_variable
        # Decoding os.environ each time would cost more than all the rest.
        variables = tuple(each for each in posix.environ.items() if not each[0].startswith(b"AIRFLOW_CTX_"))
        self.marks |= _marks_of_the_environment(variables)
        self._finish()

    def changed_since(
        self, earlier: Snapshot, is_same: Callable[[Mark, Mark], bool] = marks.is_same
    ) -> list[Place]:
        """An object that has come or gone counts once, at the place that holds it."""
        places = self.marks.keys() | earlier.marks.keys() if self.marks != earlier.marks else ()
        changed = (place for place in places if not is_same(self.at(place), earlier.at(place)))
        return sorted(
            place for place in changed if place[0] in self._setters and place[0] in earlier._setters
        )

    def clients_made_since(self, earlier: Snapshot) -> list[Place]:
        return [place for place, mark in self.marks.items() if mark == CLIENT != earlier.at(place)]

    def value_at(self, place: Place) -> Any:
        return self._values.get(place, self.at(place).content if place[0] == ENVIRONMENT else None)

    def at(self, place: Place) -> Mark:
        return self.marks.get(place, ABSENT)

    def put(self, place: Place, value: Any) -> None:
        """A container keeps its identity, since other places may hold it too."""
        held = self.value_at(place)
        if type(held) is type(value) and isinstance(held, list | deque | dict | set) and held is not value:
            held.clear()
            marks.fill(held, value)
        elif setter := self._setters.get(place[0]):
            setter(place[1], value)
            self._values[place] = value

    def _add(self, path: str, values: Mapping[str, Any], setter: Callable[[str, Any], None]) -> None:
        self._setters[path] = setter
        for name in sorted(values):
            if (place := (path, name)) not in self.marks:
                self._values[place] = values[name]
                self.marks[place] = self._marker.mark(values[name], f"{path}.{name}")

    def _finish(self) -> None:
        while self._pending:
            self._pending.popleft()()

    def _follow(self, value: Any, path: str) -> bool:
        kind = type(value)
        if id(value) in self._entered or kind is ModuleType:
            return True
        enter: Callable[[Any, str], None]
        if kind in WRAPPERS:
            enter = self._enter_wrapper
        elif kind is FunctionType:
            enter = self._enter_function
        elif issubclass(kind, type):
            enter = self._enter_named_class
        elif hasattr(kind, "cache_info"):
            enter = self._enter_cache
        elif kind is SimpleNamespace or (self._is_users(kind) and not _is_airflows(kind)):
            enter = self._enter_object
        else:
            return False
        self._entered[id(value)] = value
        self._pending.append(partial(enter, value, path))
        return True

    def _enter_wrapper(self, wrapper: Any, path: str) -> None:
        parts = {name: getattr(wrapper, name) for name in WRAPPERS[type(wrapper)]}
        self._add(path, parts, partial(_set_in_a_wrapper, wrapper))

    def _enter_function(self, function: FunctionType, path: str) -> None:
        code, namespace = function.__code__, function.__globals__
        if not is_users(namespace.get("__name__"), code.co_filename, self._packages):
            self._marker.mark(vars(function).get("__wrapped__"), path)
            return
        names = names_in(code)
        self._names |= names
        self._words |= words_in(code)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        held = {name: each.cell_contents for name, each in cells.items() if not _is_empty(each)}
        self._add(f"{path}()", held, lambda name, value: setattr(cells[name], "cell_contents", value))
        own = {name: getattr(function, name) for name in ("__defaults__", "__kwdefaults__")}
        self._add(path, _variables(vars(function)) | own, partial(setattr, function))
        self._marker.mark(vars(function).get("__wrapped__"), f"{path}.__wrapped__")
        modules = [*held.values(), *self._imported_by(code, namespace)]
        self._enter_modules([namespace, *(vars(each) for each in modules if type(each) is ModuleType)], names)

    def _imported_by(self, code: CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
        """The user's modules are imported now, or what the first poke does to them would not show."""
        for level, parts, name in imports_in(code):
            with suppress(Exception):
                spec = None if level else importlib.util.find_spec(package_of(name))
                if level or (spec and is_users(name, _home_of(spec), self._packages)):
                    yield __import__(name, namespace, None, parts, level)

    def _enter_modules(self, namespaces: list[dict[str, Any]], names: Collection[str]) -> None:
        for namespace in namespaces:
            module = namespace.get("__name__")
            if is_users(module, namespace.get("__file__"), self._packages):
                named = _variables({name: namespace[name] for name in names if name in namespace})
                self._add(f"{MODULE}{plain_module_name(str(module))}", named, namespace.__setitem__)
                inner = [each for each in named.values() if type(each) is ModuleType]
                known = set(map(id, namespaces))
                namespaces += [vars(m) for m in inner if id(vars(m)) not in known and not self._is_outside(m)]

    def _enter_named_class(self, cls: type, path: str) -> None:
        self._enter_class(cls, leave_out=())
        self._marker.mark(cls.__bases__, f"{path}.__bases__")

    def _enter_class(self, cls: type, leave_out: Collection[str]) -> None:
        members = {name: member for name, member in vars(cls).items() if name not in leave_out}
        if not self._is_users(cls):
            if leave_out:  # An official sensor has no state but its attributes, but its code counts.
                for method in filter(inspect.isfunction, members.values()):
                    self._names |= names_in(code_behind(method))
            return
        path = f"class {cls.__qualname__}"
        self._add(path, _variables(members), partial(setattr, cls))
        for name in ("__init__", "__call__"):
            self._marker.mark(members.get(name), f"{path}.{name}")

    def _enter_object(self, value: Any, path: str) -> None:
        attributes = marks.attributes_of(value)
        for cls in type(value).__mro__:
            for name, member in vars(cls).items():
                if type(member) is MemberDescriptorType and not name.startswith("__"):
                    with suppress(AttributeError):
                        attributes[name] = member.__get__(value)
        self._add(path, attributes, partial(object.__setattr__, value))
        self._marker.mark(type(value), f"{path}.__class__")

    def _enter_cache(self, cached: Any, path: str) -> None:
        """``functools`` does not show what it has kept, but the garbage collector does."""
        self._marker.mark(cached.__wrapped__, path)
        if is_users(cached.__module__, None, self._packages) and (size := cached.cache_info().currsize):
            kept = gc.get_referents(cached)
            kept += [item for each in kept if type(each) is dict for item in each.values()]
            self.marks[path, "cache"] = CLIENT if any(map(marks.is_a_client, kept)) else Mark(object, size)

    def _is_users(self, cls: type) -> bool:
        return is_users(cls.__module__, None, self._packages)


def is_users(module: str | None, file: str | None, own_packages: Collection[str]) -> bool:
    if (package := package_of(module)) in _NEVER_USERS:
        return False
    file = file or getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return package in own_packages or not _is_installed(file)


@lru_cache(1024)
def _is_installed(file: str) -> bool:
    return bool({"site-packages", "dist-packages"} & set(Path(file).parts))


def package_of(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _home_of(spec: ModuleSpec) -> str | None:
    return spec.origin or next(iter(spec.submodule_search_locations or ()), None)


def _is_airflows(kind: type) -> bool:
    """Another task, a DAG or a hook, though the user has subclassed it."""
    return issubclass(kind, sdk.BaseOperator | sdk.DAG | sdk.BaseHook)


def spelled(places: Iterable[Place]) -> str:
    """The first few, for a message."""
    names = [
        name if path.startswith(MODULE) or path.endswith("()") else f"{path}.{name}" for path, name in places
    ]
    return ", ".join(names[:3]).replace("class ", "")


def _variables(names: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in names.items() if not name.startswith(("__", "_abc_"))}


def _is_empty(cell: Any) -> bool:
    try:
        _ = cell.cell_contents
    except ValueError:
        return True
    return False


def _set_in_a_wrapper(wrapper: Any, name: str, value: Any) -> None:
    if name == "args":  # of a partial, which has no other way
        wrapper.__setstate__((wrapper.func, value, wrapper.keywords, vars(wrapper)))


@lru_cache(1)
def _marks_of_the_environment(variables: tuple[tuple[bytes, bytes], ...]) -> dict[Place, Mark]:
    return {(ENVIRONMENT, os.fsdecode(name)): Mark(str, os.fsdecode(text)) for name, text in variables}


def _set_variable(name: str, text: str | None) -> None:
    if text is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = text
