"""Sensors whose poke cannot be repeated, or moved to another machine. They are known by name."""

from __future__ import annotations

import inspect

from airflow_deferral_provider.sensors.base import BaseDeferrableSensor

#: A poke of these takes a message off a queue, or hides it from the next poke for a while.
_CONSUMING = {"SqsSensor", "PubSubPullSensor", "RedisPubSubSensor", "RabbitMQSensor"}
#: These look at the worker's own machine.
_LOCAL = {"FileSensor", "BashSensor"}


def why_it_must_not_defer(cls: type) -> str | None:
    if isinstance(inspect.getattr_static(cls, "mode", None), property):
        return "it is marked @poke_mode_only, so it keeps state between pokes, which a deferral would lose"
    if _names(cls) & _CONSUMING:
        return "its poke consumes what it finds, so a worker would never get what a helper had seen"
    return None


def must_be_named(cls: type) -> bool:
    """No pattern takes it in. Deferring it is right only in some deployments, or at some times."""
    # The official one takes its date when it is parsed, so a resume after midnight would wait another day.
    has_a_moving_target = "TimeSensor" in _names(cls) and not issubclass(cls, BaseDeferrableSensor)
    return has_a_moving_target or bool(_names(cls) & _LOCAL)


def _names(cls: type) -> set[str]:
    return {owner.__name__ for owner in cls.__mro__}
