"""Sensors whose poke cannot be repeated, or moved to another machine. They are known by name."""

from __future__ import annotations

import inspect

from airflow_deferral_provider.sensors.base import BaseDeferrableSensor

#: A poke of these takes a message off a queue, or hides it from the next poke for a while.
_CONSUMING = {"SqsSensor", "PubSubPullSensor", "RedisPubSubSensor", "RabbitMQSensor"}
#: These look at the worker's own machine.
_LOCAL = {"FileSensor", "BashSensor"}
#: The official ones that are marked ``@poke_mode_only``, for ``migrate`` where they are not installed.
KEEPING_STATE = {"S3KeysUnchangedSensor", "GCSUploadSessionCompleteSensor"}


def why_it_must_not_defer(cls: type) -> str | None:
    return why_not(names_of(cls), is_poke_mode_only=is_marked_poke_mode_only(cls))


def is_marked_poke_mode_only(cls: type) -> bool:
    return isinstance(inspect.getattr_static(cls, "mode", None), property)


def why_not(names: set[str], *, is_poke_mode_only: bool) -> str | None:
    """``names`` are those of a class and its bases."""
    if is_poke_mode_only:
        return "it is marked @poke_mode_only, so it keeps state between pokes, which a deferral would lose"
    if names & _CONSUMING:
        return "its poke consumes what it finds, so a worker would never get what a helper had seen"
    return None


def must_be_named(names: set[str]) -> bool:
    """No pattern takes it in. Deferring it is right only in some deployments, or at some times."""
    # The official one takes its date when it is parsed, so a resume after midnight would wait another day.
    has_a_moving_target = "TimeSensor" in names and BaseDeferrableSensor.__name__ not in names
    return has_a_moving_target or bool(names & _LOCAL)


def names_of(cls: type) -> set[str]:
    return {owner.__name__ for owner in cls.__mro__}
