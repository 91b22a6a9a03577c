"""Finds where a file uses an official sensor, and what stands in the way of moving each use."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import libcst as cst
from libcst.helpers import get_full_name_for_node

from airflow_deferral_provider.cli._migrate.official import REPLACEMENTS, arguments_of
from airflow_deferral_provider.cli._migrate.source import Source


class Use(NamedTuple):
    node: cst.Name | cst.Attribute
    #: As written, such as ``s3.S3KeySensor``.
    spelling: str
    replacement: str
    is_async: bool
    #: The call that builds the task, directly or through ``partial``.
    call: cst.Call | None
    arguments: dict[str, cst.BaseExpression]


def find(source: Source) -> list[Use]:
    uses = []
    for node in source.nodes:
        if not isinstance(node, cst.Name | cst.Attribute) or is_within(
            source, node, cst.Import | cst.ImportFrom
        ):
            continue
        if official := sorted(source.meanings(node) & REPLACEMENTS.keys()):
            call = _call_of(source, node) or _call_of(source, _attribute(source, node, "partial"))
            calls = [call, _call_of(source, _attribute(source, call, "expand"))]
            arguments = {a.keyword.value: a.value for each in calls if each for a in each.args if a.keyword}
            spelling = get_full_name_for_node(node) or ""
            is_async = any(name.endswith("Async") for name in official)
            uses.append(Use(node, spelling, REPLACEMENTS[official[0]], is_async, call, arguments))
    return uses


def obstacle(source: Source, use: Use, imports_only: bool) -> str | None:
    name = use.spelling
    if use.replacement == "FileSensor":
        return f"{name} may watch the worker's own disk on purpose. Switch it if triggerers see the folder."
    if {REPLACEMENTS.get(meaning) for meaning in source.meanings(use.node)} != {use.replacement}:
        return f"{name} may also stand for something else here."
    if use.call is None:
        if is_within(source, use.node, cst.Annotation):
            return None
        if isinstance(source.parents.get(source.parents[use.node]), cst.ClassDef):
            return f"{name} is subclassed, and the subclass may rely on its insides."
        return f"{name} is used as a value, so its tasks are built out of sight."
    if any(argument.keyword is None and argument.star != "**" for argument in use.call.args):
        return f"{name} is given a positional argument."
    if unknown := sorted(use.arguments.keys() - arguments_of(use.replacement)):
        return f"{name} is given an unknown argument: {', '.join(unknown)}."
    if isinstance(use.arguments.get("sql"), cst.List | cst.Tuple):
        return f"{name} is given a list of statements."
    if needs_deferrable(use, imports_only) and any(argument.star for argument in use.call.args):
        return f"{name} is given ** arguments, which may hold deferrable already."
    is_set_elsewhere = re.search(r"""["']deferrable["']""", source.text) or _attribute(
        source, use.call, "expand_kwargs"
    )
    if needs_deferrable(use, imports_only) and is_set_elsewhere:
        return f"{name} may get deferrable from default_args or expand_kwargs."
    return None


def needs_deferrable(use: Use, imports_only: bool) -> bool:
    return use.call is not None and "deferrable" not in use.arguments and (use.is_async or not imports_only)


def is_within(source: Source, node: cst.CSTNode | None, kind: Any) -> bool:
    while node is not None and not isinstance(node, kind):
        node = source.parents.get(node)
    return node is not None


def _call_of(source: Source, node: cst.CSTNode | None) -> cst.Call | None:
    parent = source.parents.get(node)
    return parent if isinstance(parent, cst.Call) and parent.func is node else None


def _attribute(source: Source, node: cst.CSTNode | None, name: str) -> cst.Attribute | None:
    parent = source.parents.get(node)
    return parent if isinstance(parent, cst.Attribute) and parent.attr.value == name else None
