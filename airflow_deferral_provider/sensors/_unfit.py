"""Sensors whose poke cannot be repeated, or moved to another machine. They are known by name."""

from __future__ import annotations

import inspect

#: A poke of these takes a message off a queue, or hides it from the next poke for a while.
_CONSUMING = {"SqsSensor", "PubSubPullSensor", "RedisPubSubSensor", "RabbitMQSensor"}
_LOCAL = {"FileSensor", "BashSensor"}


def why_it_must_not_defer(cls: type) -> str | None:
    if isinstance(inspect.getattr_static(cls, "mode", None), property):
        return "it is marked @poke_mode_only, so it keeps state between pokes, which a deferral would lose"
    if _names(cls) & _CONSUMING:
        return "its poke consumes what it finds, so a worker would never get what a helper had seen"
    return None


def looks_at_its_own_machine(cls: type) -> bool:
    return bool(_names(cls) & _LOCAL)


def _names(cls: type) -> set[str]:
    return {owner.__name__ for owner in cls.__mro__}
