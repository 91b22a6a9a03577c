"""The rules' names, which users depend on, and what a rule returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from airflow_deferral_provider.cli._audit.tasks import Task

#: Each rule's level, in the order of the report. Notes leave the exit status at 0.
RULES = {
    "deadlock": "error",
    "never-matches": "error",
    "wrong-when-deferred": "error",
    "holds-slot": "warning",
    "could-defer": "warning",
    "falls-back": "warning",
    "sleep-loop": "warning",
    "no-timeout": "warning",
    "fast-poll": "warning",
    "local-file": "warning",
    "costly-sql": "warning",
    "wall-clock": "warning",
    "soft-fail": "note",
    "adopted": "note",
}


class Finding(NamedTuple):
    rule: str
    task: Task
    message: str
    cure: str
