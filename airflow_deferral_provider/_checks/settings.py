"""The ``[deferral]`` config section. ``provider.yaml`` describes each option."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from airflow_deferral_provider._airflow.sdk import conf
from airflow_deferral_provider.sources import LastingFault

_MAY_BE_ZERO = ("min_deferral", "max_outage", "recheck_interval", "late_after")


class Settings(NamedTuple):
    min_deferral: float = 8.0
    max_outage: float = 1800.0
    recheck_interval: float = 0.0
    late_after: float = 0.0
    request_timeout: float = 60.0
    max_concurrent_requests: int = 16
    max_requests_per_second: float = 1000.0
    max_helpers: int = 10
    max_helper_memory: float = 512.0

    @classmethod
    def load(cls) -> Settings:
        return cls(*(_read(name, default) for name, default in cls._field_defaults.items()))


def default_late_callback() -> str:
    """Its path, or an empty text."""
    text = conf.get("deferral", "on_late_callback", fallback="") or ""
    return text.partition("#")[0].strip(" '\"")  # Airflow's configuration keeps a comment, and quotes


def _read(name: str, default: float) -> Any:
    text = conf.get("deferral", name, fallback=None)
    try:
        value = type(default)(text) if text else default
    except ValueError:
        value = math.nan
    if 0 < value < math.inf or (value == 0 and name in _MAY_BE_ZERO):
        return value
    raise LastingFault(f"[deferral] {name} must be a positive number like {default or 3600:g}, not {text!r}")
