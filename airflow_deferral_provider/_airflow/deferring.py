"""Whether an operator's own code defers. No attribute says so, so the names in its code are read instead."""

from __future__ import annotations

import inspect
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from airflow_deferral_provider._airflow.deployment import DEFERRABLE_ATTRIBUTES
from airflow_deferral_provider._airflow.sdk import BaseSensorOperator

_DEFERS = {"defer", "TaskDeferred"}


class Methods(NamedTuple):
    """Those that one class defines, except ``__init__``."""

    #: The attributes and globals that they mention.
    names: frozenset[str]
    has_execute: bool


class Code(NamedTuple):
    #: The operator's class first, then its bases. Airflow's base classes are left out.
    classes: tuple[Methods, ...]

    @property
    def can_defer(self) -> bool:
        return any(_DEFERS & each.names for each in self.classes)

    @property
    def always_defers(self) -> bool:
        """As the ``*Async`` classes do: on the way to ``defer()``, nothing asks for ``deferrable``."""
        used: set[str] = set()
        for each in self.classes:
            used |= each.names
            if used & _DEFERS and each.has_execute:
                return used.isdisjoint(DEFERRABLE_ATTRIBUTES)
        return False

    @property
    def has_a_loop_of_its_own(self) -> bool:
        """Whether a sensor's ``execute()`` never gets to that of ``BaseSensorOperator``."""
        return any(each.has_execute and "execute" not in each.names for each in self.classes)


@lru_cache(64)  # A class that a DAG file defines is new at each parse, and keeps that parse alive.
def code_of(cls: type) -> Code:
    order = cls.__mro__
    # No call gets to the execute() of a mixin that comes after Airflow's.
    hidden = order[order.index(BaseSensorOperator) :] if BaseSensorOperator in order else ()
    return Code(
        tuple(
            Methods(_names_used(owner), "execute" in vars(owner) and owner not in hidden)
            for owner in order
            if owner not in BaseSensorOperator.__mro__
        )
    )


def _names_used(cls: type) -> frozenset[str]:
    methods = [item for name, item in vars(cls).items() if inspect.isfunction(item) and name != "__init__"]
    codes = [getattr(inspect.unwrap(method), "__code__", method.__code__) for method in methods]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return frozenset(name for code in codes for name in code.co_names)
