"""Airflow's own sensors. Unlike the user's files these are safe to import, and then tell the most."""

from __future__ import annotations

import pkgutil
import warnings
from contextlib import suppress
from functools import cache

from airflow_deferral_provider._airflow.class_names import is_named_like_a_sensor

_PACKAGES = ("airflow.", "astronomer.", "airflow_deferral_provider.")


def holds(path: str) -> bool:
    return path.startswith(_PACKAGES)


@cache
def installed_sensor(path: str) -> type | None:
    module, _, name = path.rpartition(".")
    if holds(path) and is_named_like_a_sensor(name):
        with suppress(Exception), warnings.catch_warnings(action="ignore"):  # about older paths
            found = pkgutil.resolve_name(f"{module}:{name}")
            return found if isinstance(found, type) else None
    return None
