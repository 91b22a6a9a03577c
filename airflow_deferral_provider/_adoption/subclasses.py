"""Puts ``Adopted`` among the bases of a sensor's class, and ``AdoptedJob`` among those of an operator's."""

from __future__ import annotations

import sys
import types
from typing import Any, SupportsIndex

from airflow_deferral_provider._adoption.adopted import Adopted
from airflow_deferral_provider._adoption.jobs.adopted import AdoptedJob
from airflow_deferral_provider._adoption.jobs.classes import JobClass
from airflow_deferral_provider._airflow.sdk import BaseSensorOperator
from airflow_deferral_provider._worker.sensor import ManagedSensor


def deferring_subclass(original: type, by_hand: bool = True) -> type:
    """A subclass that defers, under the same name. Unless it is made by hand, the options decide."""
    if issubclass(original, Adopted | AdoptedJob):
        return original
    if original is BaseSensorOperator:
        return Adopted
    # A cache would keep every parse of a DAG file that defines the class alive.
    for known in original.__subclasses__():
        if (
            vars(known).get("_deferring_subclass_of") is original
            and vars(known)["_is_wrapped_by_hand"] == by_hand
        ):
            return known

    def reduce_ex(self: Any, protocol: SupportsIndex) -> Any:
        """Pickle would look this class up by its name, and find the original."""
        parts = original.__reduce_ex__(self, protocol)
        return (_blank_instance, (original, by_hand), *parts[2:]) if type(self) is subclass else parts

    body = {name: getattr(original, name) for name in ("__module__", "__qualname__", "__doc__")}
    body |= {"__reduce_ex__": reduce_ex, "_defers_by_default": True, "_deferring_subclass_of": original}
    body["_is_wrapped_by_hand"] = by_hand
    if not by_hand:  # the policy changes nothing that Airflow stores
        body["template_fields"] = original.template_fields  # type: ignore[attr-defined]
    bases = _bases_around(original)
    subclass = types.new_class(original.__name__, bases, exec_body=lambda namespace: namespace.update(body))
    return subclass


def _bases_around(original: type) -> tuple[type, ...]:
    if job := JobClass.of(original):
        return (original, AdoptedJob, job.official) if job.own else (AdoptedJob, original)
    return (original,) if issubclass(original, ManagedSensor) else (original, Adopted)


def _blank_instance(original: type, by_hand: bool = True) -> Any:
    return object.__new__(deferring_subclass(original, by_hand))


def is_being_defined(cls: type) -> bool:
    """Under a decorator. Its name will mean what is returned, which ``super(Name, self)`` must get past."""
    if "<locals>" in cls.__qualname__ or (module := sys.modules.get(cls.__module__)) is None:
        return False
    return cls.__qualname__.partition(".")[0] not in vars(module)


def adopt_in_place(cls: type) -> type:
    """Returns the class itself, unless it is the very one that starts a job, and so cannot get a base."""
    if issubclass(cls, ManagedSensor):
        cls._defers_by_default = True
    elif job := JobClass.of(cls):
        if not job.own:
            return deferring_subclass(cls)
        if not issubclass(cls, AdoptedJob):
            own = [each for each in cls.__bases__ if each in job.own]
            others = [each for each in cls.__bases__ if each not in (*job.own, job.official)]
            cls.__bases__ = (*own, AdoptedJob, job.official, *others)
    else:
        bases = list(cls.__bases__)
        last = max(index for index, base in enumerate(bases) if issubclass(base, BaseSensorOperator))
        bases.insert(last if bases[last] is BaseSensorOperator else last + 1, Adopted)
        cls.__bases__ = tuple(bases)
        cls._template_the_clock_times()  # type: ignore[attr-defined]
    return cls
