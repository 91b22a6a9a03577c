"""
Gives a sensor the memory that a new parse would give it, without parsing, which would undo a test's patches.

A run gets copies of all that its code could remember in: the sensor's attributes and those of its classes,
and the variables of the functions and modules that it is made of. The test's own variables stay as they are.
"""

from __future__ import annotations

import copy
import inspect
import sys
import traceback
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any
from unittest import mock

Copier = Callable[[Any], Any]

_CONTAINERS = (dict, list, tuple, set, deque, SimpleNamespace)


def calling_files() -> set[str]:
    """The files whose code is running now, which a DAG file's is not."""
    return {frame.f_code.co_filename for frame, _ in traceback.walk_stack(inspect.currentframe())}


@contextmanager
def newly_parsed(sensor: Any, test_files: Collection[str]) -> Iterator[Any]:
    """A copy of the sensor, ready to run. Whatever it remembers is forgotten at the end of the block."""
    task = sensor.prepare_for_execution()
    if getattr(sensor, "_waiting_mode", None) == "poke":
        yield task  # Its only run, in the middle of which the test may change what the sensor holds.
        return
    copy_of = partial(_copy_of, memo=_what_stays(sensor, task))
    classes = [cls for cls in type(sensor).__mro__ if _is_users(cls.__module__)]
    functions = [
        function
        for function in _functions_in([sensor, *classes])
        if not _is_a_test(function.__code__.co_filename, test_files)
    ]
    modules = list({id(function.__globals__): function.__globals__ for function in functions}.values())
    classes += [cls for module in modules for cls in _classes_of(module) if cls not in classes]
    with ExitStack() as undo:
        vars(task).update({name: copy_of(value) for name, value in vars(task).items()})
        for cls in classes:
            _lend(undo, copy_of, cls.__module__, vars(cls), partial(setattr, cls), partial(delattr, cls))
        for module in modules:
            _lend(undo, copy_of, module.get("__name__"), module, module.__setitem__, module.__delitem__)
        for function in functions:
            _lend_to_function(undo, copy_of, function)
        yield task


def _what_stays(sensor: Any, task: Any) -> dict[int, Any]:
    """As a memo for ``deepcopy``. The rest of the DAG is not the sensor's memory."""
    others = [sensor.dag, sensor.task_group, *sensor.dag.tasks] if sensor.has_dag() else []
    return {id(each): each for each in others} | {id(sensor): task}


def _copy_of(value: Any, memo: dict[int, Any]) -> Any:
    """A mock stays itself, so that it keeps count. So does what cannot be copied, such as an open client."""
    known = dict(memo)
    with mock.patch.object(mock.NonCallableMock, "__deepcopy__", lambda self, _: self, create=True):
        try:
            return copy.deepcopy(value, memo)
        except Exception:
            memo.clear()  # It holds copies that were left half made.
            memo.update(known)
    if type(value) is dict:
        return {key: _copy_of(each, memo) for key, each in value.items()}
    return type(value)(_copy_of(each, memo) for each in value) if type(value) in (list, tuple) else value


def _is_users(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    return package not in {"airflow", "airflow_deferral_provider", *sys.stdlib_module_names}


def _is_a_test(file: str, test_files: Collection[str]) -> bool:
    return file in test_files or Path(file).name == "conftest.py"


def _functions_in(owners: list[Any]) -> list[FunctionType]:
    """The user's functions among the owners' attributes, and those that they close over."""
    found: list[FunctionType] = []
    pending = [value for owner in owners for value in vars(owner).values()]
    while pending:
        value = pending.pop()
        if isinstance(value, partial):
            pending.append(value.func)
        elif isinstance(value, FunctionType) and value not in found:
            found.append(value)
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # The cell is empty.
                    pending.append(cell.cell_contents)
    return [function for function in found if _is_users(function.__globals__.get("__name__"))]


def _classes_of(module: dict[str, Any]) -> list[type]:
    classes = {cls: None for value in module.values() if inspect.isclass(value) for cls in value.__mro__}
    return [cls for cls in classes if cls.__module__ == module.get("__name__")]


def _lent(value: Any, module: str | None, copy_of: Copier) -> Any:
    """Only containers and the module's own objects are copied. The rest is what it has imported."""
    return copy_of(value) if isinstance(value, _CONTAINERS) or type(value).__module__ == module else value


def _lend(
    undo: ExitStack,
    copy_of: Copier,
    module: str | None,
    names: Any,
    assign: Callable[[str, Any], None],
    delete: Callable[[str], None],
) -> None:
    """Put copies into a class or a module, until ``undo`` gives each name its value back."""

    def variables() -> dict[str, Any]:
        return {name: value for name, value in names.items() if not name.startswith("__")}

    def become(values: dict[str, Any]) -> None:
        for name in variables().keys() - values.keys():
            delete(name)
        for name, value in values.items():
            if name not in names or names[name] is not value:
                assign(name, value)

    undo.callback(become, variables())
    become({name: _lent(value, module, copy_of) for name, value in variables().items()})


def _lend_to_function(undo: ExitStack, copy_of: Copier, function: FunctionType) -> None:
    """Its closure, its defaults, and attributes such as ``poke.count``."""
    places: list[tuple[Any, str]] = [(cell, "cell_contents") for cell in function.__closure__ or ()]
    places += [(function, name) for name in ("__defaults__", "__kwdefaults__", "__dict__")]
    for owner, name in places:
        with suppress(ValueError):  # The cell is empty.
            value = getattr(owner, name)
            undo.callback(setattr, owner, name, value)
            setattr(owner, name, _lent(value, function.__module__, copy_of))
