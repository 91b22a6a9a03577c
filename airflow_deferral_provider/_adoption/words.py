"""Says what a sensor of unknown code is waiting for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from airflow_deferral_provider._airflow.sensors import switches_of
from airflow_deferral_provider._checks.secrets import scrub, without_secrets
from airflow_deferral_provider._contract.plain import encode, is_plain, printable
from airflow_deferral_provider._traces.bytecode import parameters_of


def describe(sensor: Any) -> str:
    """By its templated arguments, which are what sets one wait apart from another."""
    function = getattr(sensor, "python_callable", None)
    name = f"{called}()" if (called := getattr(function, "__name__", None)) else sensor.operator_name
    with suppress(Exception):
        # An object's repr may hold an address that changes, or a secret.
        plain = {field: value for field, value in _arguments(sensor, function) if is_plain(encode(value))}
        if clauses := [f"{what} is {value}" for what, value in _in_words(without_secrets(plain))]:
            *most, last = clauses
            return printable(f"{name}, where {', '.join(most)}{' and ' if most else ''}{last}"[:400])
    return str(name)


def _arguments(sensor: Any, function: Any) -> Iterator[tuple[str, Any]]:
    for field in sensor.template_fields:
        value = None if field in switches_of(sensor.__class__) else getattr(sensor, field, None)
        if function and field == "op_args":  # by name, since a secret is known by that
            yield from zip(parameters_of(function), value or (), strict=False)
        elif function and field in ("op_kwargs", "templates_dict"):
            yield from (value or {}).items()
        else:
            yield field, value


def _in_words(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _in_words(value, f"{prefix}{name}.")
        elif value not in (None, "", []):
            yield f"{prefix}{name}", _spelled(value)


def _spelled(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"({', '.join(f'{name} is {item}' for name, item in _in_words(value))})"
    if isinstance(value, list):
        return f"[{', '.join(map(_spelled, value))}]"
    return " ".join(scrub(str(value), None).split())
