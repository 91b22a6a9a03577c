"""Finds where a file uses an official sensor, and what stands in the way of moving each use."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import libcst as cst
from libcst.helpers import get_full_name_for_node

from airflow_deferral_provider.cli._migrate import literals
from airflow_deferral_provider.cli._migrate.official import OURS, REPLACEMENTS, arguments_of
from airflow_deferral_provider.cli._migrate.source import EditableFile

_GROUPING = (cst.Element, cst.Tuple, cst.List, cst.Set, cst.BinaryOperation, cst.Subscript)
_MENTIONING = (
    *(cst.Attribute, cst.ClassDef, cst.AssignTarget),
    *(cst.Comparison, cst.ComparisonTarget, cst.Index, cst.MatchClass),
)
#: These only look at the class that they are given. "object" is that of ``mock.patch.object``.
_LOOKING = {"isinstance", "issubclass", "super", "cast", "TypeVar", "object", "getattr", "hasattr", "setattr"}


class Use(NamedTuple):
    node: cst.Name | cst.Attribute
    #: As written, such as ``s3.S3KeySensor``.
    spelling: str
    replacement: str
    is_async: bool
    #: The call that builds the task, directly or through ``partial``.
    call: cst.Call | None
    arguments: dict[str, cst.BaseExpression]


def find(source: EditableFile) -> list[Use]:
    uses = []
    for node in source.nodes:
        if not isinstance(node, cst.Name | cst.Attribute) or is_within(
            source, node, cst.Import | cst.ImportFrom
        ):
            continue
        if official := sorted(source.meanings(node) & REPLACEMENTS.keys()):
            call = call_of(source, node)
            arguments = keywords(call) | keywords(_expansion(source, call))
            spelling = get_full_name_for_node(node) or ""
            is_async = any(name.endswith("Async") for name in official)
            uses.append(Use(node, spelling, REPLACEMENTS[official[0]], is_async, call, arguments))
    return uses


def obstacle(source: EditableFile, use: Use, imports_only: bool) -> str | None:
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
    if isinstance(keywords(use.call).get("sql"), cst.List | cst.Tuple):
        return f"{name} is given a list of statements."
    fixed, mapped = (_literals(source, call) for call in (use.call, _expansion(source, use.call)))
    if refusal := literals.refusal(use.replacement, fixed, mapped):
        return f"This package's {use.replacement} would refuse these arguments: {refusal}."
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


def builds_tasks(source: EditableFile, node: cst.CSTNode) -> bool:
    """Whether a class is called or handed on here, and not just imported, defined, extended or looked at."""
    if call_of(source, node):
        return True
    while isinstance(parent := source.parents.get(node), _GROUPING):
        node = parent
    if isinstance(parent, _MENTIONING) or is_within(
        source, node, cst.Import | cst.ImportFrom | cst.Annotation
    ):
        return False
    if isinstance(parent, cst.Arg):
        call = source.parents[parent]
        is_argument = parent.value is node and isinstance(call, cst.Call)
        return is_argument and (get_full_name_for_node(call.func) or "").rpartition(".")[2] not in _LOOKING
    return True


def is_wrapped(source: EditableFile, node: cst.CSTNode) -> bool:
    """As in ``deferrable(SqlSensor)``."""
    call = source.parents.get(source.parents.get(node))
    return isinstance(call, cst.Call) and f"{OURS}.deferrable" in source.meanings(call.func)


def call_of(source: EditableFile, node: cst.CSTNode) -> cst.Call | None:
    """The call that builds a task of this class, directly or through ``partial``."""
    return _call_of(source, node) or _call_of(source, _attribute(source, node, "partial"))


def keywords(call: cst.Call | None) -> dict[str, cst.BaseExpression]:
    return {each.keyword.value: each.value for each in call.args if each.keyword} if call else {}


def is_within(source: EditableFile, node: cst.CSTNode | None, kind: Any) -> bool:
    while node is not None and not isinstance(node, kind):
        node = source.parents.get(node)
    return node is not None


def _literals(source: EditableFile, call: cst.Call | None) -> dict[str, Any]:
    values = {name: source.literal(node) for name, node in keywords(call).items()}
    return {name: value for name, value in values.items() if value is not ...}


def _expansion(source: EditableFile, call: cst.Call | None) -> cst.Call | None:
    return _call_of(source, _attribute(source, call, "expand"))


def _call_of(source: EditableFile, node: cst.CSTNode | None) -> cst.Call | None:
    parent = source.parents.get(node)
    return parent if isinstance(parent, cst.Call) and parent.func is node else None


def _attribute(source: EditableFile, node: cst.CSTNode | None, name: str) -> cst.Attribute | None:
    parent = source.parents.get(node)
    return parent if isinstance(parent, cst.Attribute) and parent.attr.value == name else None
