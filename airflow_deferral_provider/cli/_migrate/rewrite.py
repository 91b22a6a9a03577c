"""Rewrites one file's imports and calls."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

import libcst as cst
from libcst.helpers import get_full_name_for_node

from airflow_deferral_provider.cli._migrate import uses
from airflow_deferral_provider.cli._migrate.official import MODULES, OURS, REPLACEMENTS
from airflow_deferral_provider.cli._migrate.outcomes import Advice, Sensor
from airflow_deferral_provider.cli._migrate.source import EditableFile

Import = cst.Import | cst.ImportFrom
#: Says how a sensor that stays where it is can defer, if it can.
AsItIs = Callable[[cst.CSTNode], Advice | None]


class Result(NamedTuple):
    text: str
    #: Each is a line and a sentence.
    left: list[tuple[int, str]]
    notes: list[tuple[int, str]]
    #: The official sensors that have a replacement, moved or not.
    sensors: list[Sensor]


def rewrite(source: EditableFile, *, imports_only: bool, as_it_is: AsItIs = lambda _: None) -> Result:
    return _Rewrite(source, imports_only, as_it_is).result()


class _Rewrite:
    def __init__(self, source: EditableFile, imports_only: bool, as_it_is: AsItIs) -> None:
        self.source = source
        self.as_it_is = as_it_is
        self.imports_only = imports_only
        self.left: list[tuple[int, str]] = []
        self.notes: list[tuple[int, str]] = []
        self.names = [node for node in source.nodes if isinstance(node, cst.Name)]
        self.uses = uses.find(source)
        self.obstacles: dict[cst.CSTNode, str] = {}
        # One import serves every use of a bare name, so those move together or not at all.
        self.blocked_at: dict[str, int] = {}
        for use in self.uses:
            if reason := uses.obstacle(source, use, imports_only):
                self.obstacles[use.node] = reason
                if "." not in use.spelling:
                    self.blocked_at.setdefault(use.spelling, source.line(use.node))
                if not as_it_is(use.node):
                    self.left.append((source.line(use.node), reason))
        self.moving = [
            use for use in self.uses if use.node not in self.obstacles and use.spelling not in self.blocked_at
        ]

    def result(self) -> Result:
        for node in self.source.nodes:
            if isinstance(node, cst.Import | cst.ImportFrom):
                self._move_import(node)
        for use in self.moving:
            if new_spelling := self._respelled(use):
                self.source.edit(*self.source.span(use.node), new_spelling)
            if use.call and uses.needs_deferrable(use, self.imports_only):
                self._add_deferrable(use.call)
            if use.call and use.is_async:
                note = f"{use.spelling} now keeps to its timeout, which is seven days unless you set one."
                self.notes.append((self.source.line(use.node), note))
        sensors = [self._account_for(use) for use in self.uses if uses.builds_tasks(self.source, use.node)]
        return Result(self.source.edited(), sorted(self.left), self.notes, sensors)

    def _account_for(self, use: uses.Use) -> Sensor:
        line, name = self.source.line(use.node), use.replacement + "Async" * use.is_async
        reason = self.obstacles.get(use.node)
        if not reason and (other := self.blocked_at.get(use.spelling)):
            reason = f"{use.spelling} shares its import with line {other}, which cannot be moved."
        if not reason:
            return Sensor(line, name, "moved", f"It becomes {OURS}.{use.replacement}.")
        outcome, advice = self.as_it_is(use.node) or ("left", reason)
        return Sensor(line, name, outcome, f"{reason} {advice}" if outcome == "adoptable" else advice)

    def _respelled(self, use: uses.Use) -> str | None:
        if "." in use.spelling:
            return f"{OURS}.{use.replacement}"
        is_free = all(name.value != use.replacement for name in self.names)
        return use.replacement if use.spelling == f"{use.replacement}Async" and is_free else None

    def _move_import(self, node: Import) -> None:
        source, module = self.source, ""
        if isinstance(node, cst.ImportFrom):
            if node.relative or node.module is None:
                return
            module = f"{get_full_name_for_node(node.module)}."
        if isinstance(node.names, cst.ImportStar):
            if module[:-1] in MODULES:
                self.left.append((source.line(node), "A star import hides which sensors are used."))
            return
        classes: dict[cst.ImportAlias, str] = {}
        needs_module, unused = False, []
        for alias in node.names:
            bound, meaning = alias.evaluated_alias or alias.evaluated_name, module + alias.evaluated_name
            if meaning in REPLACEMENTS:
                if new_alias := self._moved_alias(alias, bound, REPLACEMENTS[meaning]):
                    classes[alias] = new_alias
            elif through := [use for use in self.moving if use.spelling.startswith(f"{bound}.")]:
                needs_module = True
                unused += [alias] * self._has_no_other_use(bound, through)

        if isinstance(node, cst.ImportFrom) and node.module and len(classes) == len(node.names):
            source.edit(*source.span(node.module), OURS)
            for alias, new_alias in classes.items():
                source.edit(*source.span(alias), new_alias)
        elif len(unused) == len(node.names):
            start, end = source.span(node)
            comments = " ".join(re.findall(r"#[^\r\n]*", source.text[start:end]))
            source.edit(start, end, f"import {OURS}" + f"  {comments}" * bool(comments))
        else:
            for alias in [*classes, *unused]:
                self._remove_alias(alias, list(node.names))
            if classes:
                self._insert_before(node, f"from {OURS} import {', '.join(classes.values())}")
            if needs_module:
                self._insert_before(node, f"import {OURS}")

    def _moved_alias(self, alias: cst.ImportAlias, bound: str, replacement: str) -> str | None:
        """What to import in its place, if it moves."""
        if all(use.spelling != bound for use in self.uses):
            reason = f"{bound} is imported but not used here; another file may take it from this one."
            self.left.append((self.source.line(alias), reason))
        use = next((use for use in self.moving if use.spelling == bound), None)
        if use is None:
            return None
        return replacement if bound == replacement or self._respelled(use) else f"{replacement} as {bound}"

    def _has_no_other_use(self, bound: str, moved: list[uses.Use]) -> bool:
        # "import airflow.sensors.sql" also binds "airflow", which the file may need for other things.
        root = bound.partition(".")[0]
        mentions = [name for name in self.names if name.value == root]
        return sum(not uses.is_within(self.source, name, Import) for name in mentions) == len(moved)

    def _remove_alias(self, alias: cst.ImportAlias, aliases: list[cst.ImportAlias]) -> None:
        source, text = self.source, self.source.text
        start, end = source.span(alias)
        rest = re.compile(r"[ \t]*,?[ \t]*").match(text, end)
        assert rest is not None
        if source.indent(start) is not None and text[rest.end()] in "\r\n":  # on a line of its own
            source.edit(source.line_start(start), rest.end() + len(source.line_end(end)), "")
        elif "," in rest[0] or source.indent(start) is not None or alias is aliases[0]:
            source.edit(start, rest.end(), "")
        else:
            source.edit(text.rindex(",", 0, start), end, "")

    def _insert_before(self, node: Import, statement: str) -> None:
        start = self.source.span(node)[0]
        indent = self.source.indent(start)
        separator = "; " if indent is None else self.source.line_end(start) + indent
        self.source.edit(start, start, statement + separator)

    def _add_deferrable(self, call: cst.Call) -> None:
        source = self.source
        closing = source.span(call)[1] - 1
        if not call.args:
            source.edit(closing, closing, "deferrable=True")
            return
        start, end = source.span(call.args[-1])
        indent, has_comma = source.indent(start), isinstance(call.args[-1].comma, cst.Comma)
        if indent is None or source.indent(closing) is None:
            source.edit(end, end, ", deferrable=True")
        else:  # one argument on each line
            source.edit(end, end, "" if has_comma else ",")
            line = source.line_start(closing)
            source.edit(line, line, f"{indent}deferrable=True{',' * has_comma}{source.line_end(end)}")
