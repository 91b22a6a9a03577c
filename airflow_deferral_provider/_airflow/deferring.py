"""Whether an operator's own code defers. No attribute says so, and its bytecode is read instead."""

from __future__ import annotations

import inspect
from functools import lru_cache
from types import CodeType

from airflow_deferral_provider._airflow.deployment import DEFERRABLE_ATTRIBUTES
from airflow_deferral_provider._airflow.sdk import BaseSensorOperator

_DEFERS = {"defer", "TaskDeferred"}
#: A class that a DAG file defines is new at each parse, and keeps that parse alive.
_cached = lru_cache(64)


@_cached
def can_defer(cls: type) -> bool:
    return any(_DEFERS & _names_used(owner) for owner in _own_classes(cls))


@_cached
def always_defers(cls: type) -> bool:
    """As the ``*Async`` classes do: on the way to ``defer()``, nothing asks for ``deferrable``."""
    used: set[str] = set()
    for owner in _own_classes(cls):
        used |= _names_used(owner)
        if used & _DEFERS and "execute" in vars(owner):
            return used.isdisjoint(DEFERRABLE_ATTRIBUTES)
    return False


def has_a_loop_of_its_own(cls: type) -> bool:
    """Whether a sensor's ``execute()`` never gets to that of ``BaseSensorOperator``."""
    before = cls.__mro__[: cls.__mro__.index(BaseSensorOperator)]
    return any("execute" in vars(owner) and "execute" not in _names_used(owner) for owner in before)


def _own_classes(cls: type) -> list[type]:
    return [owner for owner in cls.__mro__ if owner not in BaseSensorOperator.__mro__]


@_cached
def _names_used(cls: type) -> set[str]:
    """The attributes and globals that its methods mention."""
    methods = [item for name, item in vars(cls).items() if inspect.isfunction(item) and name != "__init__"]
    codes = [getattr(inspect.unwrap(method), "__code__", method.__code__) for method in methods]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return {name for code in codes for name in code.co_names}
