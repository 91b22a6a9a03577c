"""Tells what a sensor's author has put into a sensor and its context from what Airflow has."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Any

from airflow_deferral_provider._airflow import official, sdk
from airflow_deferral_provider._airflow.operators import code_behind
from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2

_OURS = "airflow_deferral_provider."
#: They say how the task waits, and not for what.
_SWITCHES = {"timeout_at", "continue_on_timeout", "late_at", "late_after", "on_late_callback"}


def own_classes(cls: type) -> list[type]:
    """The class and its bases, without Airflow's base classes, this package's, and one that only wraps."""
    return [
        each
        for each in cls.__mro__
        if each not in sdk.BaseSensorOperator.__mro__
        and not each.__module__.startswith(_OURS)
        and "_deferring_subclass_of" not in vars(each)
    ]


@lru_cache(64)
def switches_of(cls: type) -> set[str]:
    """This package's arguments, less those whose names the sensor's own classes use."""
    members = [(name, member) for each in own_classes(cls) for name, member in vars(each).items()]
    return _SWITCHES.difference(*({name} | attributes_set_by(member) for name, member in members))


def own_attributes(sensor: Any) -> dict[str, Any]:
    not_own = attributes_that_are_not_own(type(sensor)) | official.scratch_attributes(sensor)
    templated = set(sensor.template_fields) - switches_of(sensor.__class__)
    return {
        name: value
        for name, value in vars(sensor).items()
        if name in templated or not (name in not_own or name.startswith("_BaseOperator__"))
    }


@lru_cache(1)
def _of_airflows_bases() -> set[str]:
    base = sdk.BaseSensorOperator
    names = set(dir(base)).union(*(attributes_set_by(vars(each).get("__init__")) for each in base.__mro__))
    return (names | {"deferrable", "_log", "_LoggingMixin__log", "_cached_logger"}) - {"timeout"}


def attributes_that_are_not_own(cls: type) -> set[str]:
    return _of_airflows_bases().union(
        switches_of(cls), *(_kept_by(each) for each in cls.__mro__ if each.__module__.startswith(_OURS))
    )


@lru_cache(64)
def _kept_by(our_class: type) -> set[str]:
    """What it works out for itself in each process."""
    members = {name: member for name, member in vars(our_class).items() if name != "__init__"}
    cached = {name for name, member in members.items() if isinstance(member, cached_property)}
    return cached.union(*(attributes_set_by(getattr(each, "func", each)) for each in members.values()))


def attributes_set_by(method: Any) -> set[str]:
    if not inspect.isfunction(method):
        return set()
    return {step.argval for step in dis.get_instructions(code_behind(method)) if step.opname == "STORE_ATTR"}


def is_cached_property(cls: type, attribute: str) -> bool:
    return isinstance(inspect.getattr_static(cls, attribute, None), cached_property)


def hooks_of(sensor: Any) -> list[Any]:
    """The user's code that Airflow runs before ``execute()``, and again before each resume."""
    callbacks = sensor.on_execute_callback or []
    is_overridden = type(sensor).pre_execute is not sdk.BaseOperator.pre_execute
    hooks = [sensor._pre_execute_hook, type(sensor).pre_execute if is_overridden else None]
    return [*filter(None, hooks), *(callbacks if isinstance(callbacks, list) else [callbacks])]


def skip_hooks(sensor: Any) -> None:
    # Airflow 2 needs its own pre_execute() for lineage.
    own = sdk.BaseOperator.pre_execute.__get__(sensor)
    vars(sensor).update(on_execute_callback=[], _pre_execute_hook=None, pre_execute=own)


def is_made_on_demand(sensor: Any, attribute: str) -> bool:
    """By a ``cached_property``, or by a method that looks whether it is there before it sets it."""
    members = [(name, each) for cls in own_classes(type(sensor)) for name, each in vars(cls).items()]
    for name, member in members:
        if name == attribute and isinstance(member, cached_property):
            return True
        method = getattr(member, "fget", member)
        if name not in ("execute", "pre_execute") and attribute in attributes_set_by(method):
            steps = (step for step in dis.get_instructions(code_behind(method)) if step.argval == attribute)
            if next(steps).opname != "STORE_ATTR":
                return True
    return False


def is_used_after_the_wait(sensor: Any, attribute: str) -> bool:
    """Whether code that follows the wait may count on a poke to have set it."""
    classes = [each for each in own_classes(type(sensor)) if not each.__module__.startswith("airflow.")]
    methods = [
        (name, each) for cls in classes for name, each in vars(cls).items() if inspect.isfunction(each)
    ]
    uses = {
        (attribute in attributes_set_by(each), name == "poke")
        for name, each in methods
        if name != "__init__" and attribute in code_behind(each).co_names
    }
    is_read_elsewhere = (False, False) in uses  # a method that also sets it would make another
    return is_read_elsewhere and any(name in ("execute", "post_execute") for name, _ in methods)


def resume_method(ti: Any) -> str | None:
    """Where the run goes on, if it is the resume of a deferred task."""
    run = ti if IS_AIRFLOW_2 else getattr(ti, "_ti_context_from_server", ti)
    method = getattr(run, "next_method", None)
    return method if isinstance(method, str) else None


class UsersPart:
    """Of a task's context: what is added to it from now on, and the entries that a task may change."""

    def __init__(self, context: Any, sensor: Any) -> None:
        self._context = {} if context is None else context
        # PythonSensor copies its arguments into the context.
        self._airflows = {*self._context, *_keyword_arguments(sensor), "templates_dict"} - {"params"}

    def read(self) -> dict[str, Any]:
        part = {name: self._context[name] for name in list(self._context) if name not in self._airflows}
        if (events := getattr(self._context.get("outlet_events"), "_dict", None)) is not None:
            part["outlet_events"] = events
        return part

    def set(self, name: str, value: Any) -> None:
        self._context[name] = value


@contextmanager
def keeping_the_context_out(sensor: Any, context: Any) -> Iterator[None]:
    """PythonSensor's poke copies the context into its arguments, which is nothing to remember."""
    given = set(_keyword_arguments(sensor))
    try:
        yield
    finally:
        if added := {name for name in _keyword_arguments(sensor) if name not in given and name in context}:
            sensor.op_kwargs = {name: value for name, value in sensor.op_kwargs.items() if name not in added}


def _keyword_arguments(sensor: Any) -> Collection[str]:
    given = vars(sensor).get("op_kwargs")
    return given if isinstance(given, dict) else ()
