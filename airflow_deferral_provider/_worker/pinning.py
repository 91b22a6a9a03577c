"""Gives a sensor's attributes the same values in each run of a try, though Airflow renders them anew."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from airflow_deferral_provider._checks.secrets import can_store
from airflow_deferral_provider._contract import plain
from airflow_deferral_provider._traces.types import like


def pin(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the values that can be stored, as JSON."""
    encoded = {name: plain.encode(value) for name, value in values.items()}
    return {name: value for name, value in encoded.items() if can_store(name, value)}


def restore(sensor: object, pinned: Mapping[str, Any]) -> None:
    """Go back to the first run's values: Airflow has rendered the templates afresh."""
    for name, value in pinned.items():
        setattr(sensor, name, like(getattr(sensor, name, None), plain.decode(value)))
