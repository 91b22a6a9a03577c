"""Tells whether the triggerer is looking at the same folder as the worker."""

from __future__ import annotations

import hashlib
import json
import os
from functools import cache
from typing import Any

from airflow_deferral_provider._backends.file.paths import fixed_part, nearest_folder


def describe(pattern: str) -> dict[str, Any]:
    """The identity of the nearest folder that exists. By its depth, as its path comes from a connection."""
    folder = nearest_folder(fixed_part(pattern))
    return {"depth": len(folder.rstrip(os.sep).split(os.sep)), **_identity(folder)}


def folder_of(pattern: str, view: dict[str, Any]) -> str:
    return os.sep.join(os.path.abspath(pattern).split(os.sep)[: view.get("depth", 0)]) or os.sep


def is_shared(folder: str, view: dict[str, Any]) -> bool:
    try:
        here = _identity(folder)
    except OSError:
        return False
    # On one machine the device settles it, also between containers of one image. Across machines device
    # numbers mean nothing, but a network file system shows each the same change time.
    proof = "device" if here["machine"] and here["machine"] == view.get("machine") else "changed"
    return all(here[name] == view.get(name) for name in ("inode", proof))


def _identity(folder: str) -> dict[str, Any]:
    status = os.stat(folder)
    # As text, since these outgrow the integers that Airflow's supervisor can carry.
    numbers = {"device": status.st_dev, "inode": status.st_ino, "changed": status.st_ctime_ns}
    return {"machine": _machine(), **{name: str(number) for name, number in numbers.items()}}


@cache
def _machine() -> str | None:
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot_id:
            return hashlib.sha256(json.dumps(boot_id.read()).encode()).hexdigest()[:16]  # as it is stored
    except OSError:
        return None
