"""Rules that the user has waved off, by ``--ignore`` or by a comment on the task."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from airflow_deferral_provider.cli._audit.findings import RULES
from airflow_deferral_provider.cli._audit.source import SourceFile
from airflow_deferral_provider.cli._report import Misuse

if TYPE_CHECKING:
    from airflow_deferral_provider.cli._audit.tasks import Task

_COMMENT = re.compile(r"deferral:\s*ignore\s*\[([^\]\n]*)\]")


class Ignores:
    def __init__(self, options: list[str]) -> None:
        self._by_target: dict[str | None, set[str]] = {}
        for option in options:
            rule, colon, target = option.partition(":")
            if colon and not target:
                raise Misuse(f"--ignore {option} names no DAG after the colon")
            self._by_target.setdefault(target or None, set()).add(_known(rule, "--ignore"))

    def rules_for(self, task: Task) -> set[str]:
        targets = (None, task.dag.dag_id, f"{task.dag.dag_id}.{task.node.task_id}")
        rules = {rule for target in targets for rule in self._by_target.get(target, ())}
        for place in task.places:
            if _COMMENT.search(place.source.text):
                rules.update(_commented(place.source, place.lines))
        if task.definition and _COMMENT.search(task.definition.source.text):
            source, first = task.definition
            last = min((each.lineno for each in source.functions if each.lineno >= first), default=first)
            rules.update(_commented(source, range(first, last + 1)))
        return rules


def _commented(source: SourceFile, lines: range) -> Iterator[str]:
    """The rules named on these lines, or on a line of its own just above them."""
    for comment in source.comments:
        if match := _COMMENT.search(comment.string):
            line = comment.start[0]
            rules = [_known(name.strip(), f"{source.path}:{line}") for name in match[1].split(",")]
            if line in lines or (line == lines.start - 1 and comment.line.lstrip().startswith("#")):
                yield from rules


def _known(rule: str, where: str) -> str:
    if rule not in RULES:
        raise Misuse(f"{where}: there is no rule {rule!r}. The rules are {', '.join(RULES)}.")
    return rule
