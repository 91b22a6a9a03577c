"""What can be read off an operator's class or its arguments, where Airflow has no way to ask."""

from __future__ import annotations

import dis
import inspect
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple

from airflow_deferral_provider._airflow import sdk

#: Where operators keep their ``deferrable`` argument. The second is Airflow 2's ``TriggerDagRunOperator``.
_DEFERRABLE_ATTRIBUTES = ("deferrable", "_defer")


def deferrable_argument(operator: Any) -> bool | None:
    """None if the operator takes no such argument."""
    if hasattr(operator, "deferrable"):
        return bool(operator.deferrable)
    # Not getattr: on other operators, _defer is a method.
    return bool(operator._defer) if "_defer" in vars(operator) else None


def deferrable_attribute(operator: Any) -> str:
    """For an operator that takes the argument."""
    return "deferrable" if hasattr(operator, "deferrable") else "_defer"


def why_it_declines_to_defer(operator: Any) -> str | None:
    """The official ``SqlSensor`` says so itself."""
    reason: str | None = getattr(operator, "_reason_not_to_defer", lambda: None)()
    return reason


def is_airflow_2s_external_sensor(operator: Any) -> bool:
    return any(owner.__module__ == "airflow.sensors.external_task" for owner in operator.__class__.__mro__)


def was_given(operator: Any, argument: str) -> bool:
    return operator._BaseOperator__init_kwargs.get(argument) is not None


def given_argument(task: Any, argument: str) -> Any:
    """As the DAG's author has given it, to the task or in ``default_args``. The task may be mapped."""
    given = task.partial_kwargs if hasattr(task, "partial_kwargs") else task._BaseOperator__init_kwargs
    defaults = task.dag.default_args if task.has_dag() else {}
    return given.get(argument, defaults.get(argument))


class Methods(NamedTuple):
    """Those that one class defines, except ``__init__``."""

    #: The attributes, globals and keywords that they mention, and ``self.defer`` if they mention that.
    names: frozenset[str]
    has_execute: bool

    @property
    def defer(self) -> bool:
        """Other objects have a ``defer()`` too, such as Django's queries. Only Airflow's takes a method."""
        has_airflows_call = "self.defer" in self.names or {"defer", "method_name"} <= self.names
        return has_airflows_call or "TaskDeferred" in self.names


class Code(NamedTuple):
    #: The operator's class first, then its bases. Airflow's base classes are left out.
    classes: tuple[Methods, ...]

    @property
    def can_defer(self) -> bool:
        return any(each.defer for each in self.classes)

    @property
    def always_defers(self) -> bool:
        """As the ``*Async`` classes do: on the way to ``defer()``, nothing asks for ``deferrable``."""
        defers = False
        for each in self.classes:
            if not each.names.isdisjoint(_DEFERRABLE_ATTRIBUTES):
                return False
            if (defers := defers or each.defer) and each.has_execute:
                return True
        return False

    @property
    def has_a_loop_of_its_own(self) -> bool:
        """Whether a sensor's ``execute()`` never gets to that of ``BaseSensorOperator``."""
        return any(each.has_execute and "execute" not in each.names for each in self.classes)


@lru_cache(64)  # A class that a DAG file defines is new at each parse, and keeps that parse alive.
def code_of(cls: type) -> Code:
    order, base = cls.__mro__, sdk.BaseSensorOperator
    # No call gets to the execute() of a mixin that comes after Airflow's.
    hidden = order[order.index(base) :] if base in order else ()
    return Code(
        tuple(
            Methods(_names_used(owner), "execute" in vars(owner) and owner not in hidden)
            for owner in order
            if owner not in base.__mro__
        )
    )


def methods_of(cls: type) -> Methods:
    return Methods(_names_used(cls), "execute" in vars(cls))


def code_behind(function: Any) -> CodeType:
    """Without its decorators. If what they wrap is not written in Python, it is the wrapper's."""
    return getattr(inspect.unwrap(function), "__code__", function.__code__)  # type: ignore[no-any-return]


def _names_used(cls: type) -> frozenset[str]:
    methods = [item for name, item in vars(cls).items() if inspect.isfunction(item) and name != "__init__"]
    codes = [code_behind(method) for method in methods]
    names: set[str] = set()
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        names.update(code.co_names)
        if "defer" in code.co_names:
            names.update(_how_it_calls_defer(code))
    return frozenset(names)


def _how_it_calls_defer(code: CodeType) -> set[str]:
    # The names of a call's keywords are one tuple among the constants.
    found = {"method_name" for each in code.co_consts if isinstance(each, tuple) and "method_name" in each}
    for before, step in pairwise(
        each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"
    ):
        if step.argval == "defer" and before.argrepr.endswith("self"):
            found.add("self.defer")
    return found
