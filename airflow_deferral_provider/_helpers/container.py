"""The memory of the triggerer's container. Once that runs out, Kubernetes kills all that is in it."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
TOO_FULL = "the triggerer's container is short of memory"
#: This much of the limit is left to the triggerer: a share of it, but at least so many MiB.
_RESERVE, _LEAST_RESERVE = 0.15, 100
_NO_LIMIT = 2**60


class _Cgroup(NamedTuple):
    limit: int
    usage: Path
    #: What the names in its statistics begin with.
    prefix: str


def spare_mib(share_of_the_reserve: float = 1.0) -> float | None:
    """What helpers may still take. None if there is no limit."""
    if (cgroup := _limiting_cgroup()) is None:
        return None
    statistics = dict(map(str.split, cgroup.usage.with_name("memory.stat").read_text().splitlines()))
    cached = sum(int(statistics.get(f"{cgroup.prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
    limit, used = cgroup.limit / 2**20, (int(cgroup.usage.read_text()) - cached) / 2**20
    return limit - used - share_of_the_reserve * max(_RESERVE * limit, _LEAST_RESERVE)


@cache
def _limiting_cgroup() -> _Cgroup | None:
    """Of version 2 or 1. A container may see its own as the root, whatever its path is said to be."""
    paths = {"."}
    with suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            own = Path(line.split(":", 2)[2].lstrip("/"))
            paths |= set(map(str, (own, *own.parents)))
    found = []
    for path in paths:
        for folder, limit, usage, prefix in (
            (CGROUPS / path, "memory.max", "memory.current", ""),
            (CGROUPS / "memory" / path, "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        ):
            with suppress(OSError, ValueError):  # it may be "max"
                found.append(_Cgroup(int((folder / limit).read_text()), folder / usage, prefix))
    return min((each for each in found if each.limit < _NO_LIMIT), default=None)
