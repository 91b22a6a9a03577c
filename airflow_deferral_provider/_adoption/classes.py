"""What a sensor's class alone says about deferring it. ``migrate`` makes one of these from source code."""

from __future__ import annotations

import dis
import inspect
from functools import lru_cache
from typing import NamedTuple

from airflow_deferral_provider._airflow.dag_files import plain_module_name
from airflow_deferral_provider._airflow.operators import Code, code_behind, code_of
from airflow_deferral_provider._contract.records import Stay

OUR_BASE = "BaseDeferrableSensor"
#: A poke of these takes a message off a queue, or hides it from the next poke for a while.
_CONSUMING = {"SqsSensor", "PubSubPullSensor", "RedisPubSubSensor", "RabbitMQSensor"}
#: These look at the worker's own machine.
_LOCAL = {"FileSensor", "BashSensor"}


class SensorClass(NamedTuple):
    #: Its own name, and those of its bases.
    names: frozenset[str]
    is_poke_mode_only: bool
    code: Code

    @classmethod
    def of(cls, sensor_class: type) -> SensorClass:
        names = frozenset(owner.__name__ for owner in sensor_class.__mro__)
        return cls(names, is_marked_poke_mode_only(sensor_class), code_of(sensor_class))

    @property
    def is_ours(self) -> bool:
        return OUR_BASE in self.names

    @property
    def why_it_must_not_defer(self) -> str | None:
        if self.is_poke_mode_only:
            return (
                "it is marked @poke_mode_only, so it keeps state between pokes, which a deferral would lose"
            )
        if self.names & _CONSUMING:
            return "its poke consumes what it finds, and a triggerer that stops could lose messages"
        return None

    @property
    def why_adoption_has_no_effect(self) -> str | None:
        if self.code.has_a_loop_of_its_own and not self.why_it_must_not_defer:
            return "its execute() does not call super().execute(context)"
        return self.why_it_must_not_defer

    @property
    def must_be_named(self) -> bool:
        """No pattern takes it in. Deferring it is right only in some deployments."""
        return bool(self.names & _LOCAL)


def is_marked_poke_mode_only(cls: type) -> bool:
    return isinstance(inspect.getattr_static(cls, "mode", None), property)


@lru_cache(64)
def why_it_cannot_be_subclassed(cls: type) -> Stay | None:
    """In any subclass, ``super(type(self), self)`` would call the same method for ever."""
    for owner in (each for each in cls.__mro__ if not each.__module__.startswith("airflow")):
        for method in filter(inspect.isfunction, vars(owner).values()):
            names = [step.argval for step in dis.get_instructions(code_behind(method))]
            for first, second, third in zip(names, names[1:], names[2:], strict=False):
                if first == "super" and (second == "type" or (second, third) == ("self", "__class__")):
                    reason = f"{owner.__name__} gives super() the class of self, which adoption would change"
                    return Stay(reason, "Call super() without arguments.")
    return None


def path_of(cls: type) -> str:
    """As the options name it."""
    return f"{plain_module_name(cls.__module__)}.{cls.__name__}"
