"""``wall-clock``: what is awaited depends on when the task runs, not on which run it is."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from airflow_deferral_provider.cli._audit import sql
from airflow_deferral_provider.cli._audit.findings import Finding
from airflow_deferral_provider.cli._audit.source import Place
from airflow_deferral_provider.cli._audit.tasks import Task

#: Arguments that say what to wait for. Others, like ``newer_than``, may well be about the present.
_LOCATION = re.compile(
    r"(.*_)?(path|filepath|filename|pattern|prefix|partition|object|blob|table|endpoint|url|uri)(s|_names?|_id)?"
    r"|bucket_key|key|sql|match|parameters|request_params|expression"
)
_NOW = re.compile(r"\b(now|utcnow|today|yesterday|time\.time)\(|\btime\.strftime\([^,)]*\)")
_TEMPLATE = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
_CLOCKS = {"now", "utcnow", "today", "yesterday"}
_MAX_STEPS = 8


def check(task: Task) -> Iterator[Finding]:
    if name := _in_templates(task) or _in_code(task):
        yield Finding(
            "wall-clock",
            task,
            f"Its {name} is built from the current time, so a late run, retry or backfill waits for another.",
            "Build it from the run's date, such as {{ ds }} or {{ data_interval_start }}.",
        )


def _in_templates(task: Task) -> str | None:
    for name in filter(_LOCATION.fullmatch, task.operator.template_fields):
        for text in _strings(vars(task.operator).get(name)):
            if any(map(_NOW.search, _TEMPLATE.findall(text))):
                return str(name)
            if name == "sql" and sql.compares_with_today(text):
                return "sql"
    return None


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _in_code(task: Task) -> str | None:
    if not any(_NOW.search(place.source.text) for place in task.places):
        return None
    for call in task.places[0].calls:
        partial = getattr(call.func, "value", None)
        for keyword in call.keywords + getattr(partial, "keywords", []):
            if _LOCATION.fullmatch(keyword.arg or "") and _reads_clock(keyword.value, task.places):
                return keyword.arg
    return None


def _reads_clock(expression: ast.expr, places: list[Place], steps: int = 0) -> bool:
    """Follows variables, functions of the same file, and a factory's arguments to its caller."""
    if steps > _MAX_STEPS:
        return False
    for node in ast.walk(expression):
        if isinstance(node, ast.Call) and _is_clock(node):
            return True
        if isinstance(node, ast.Name):
            origins = _origins(node, places)
            if any(_reads_clock(value, where, steps + 1) for value, where in origins):
                return True
    return False


def _is_clock(call: ast.Call) -> bool:
    name = ast.unparse(call.func)
    if name == "time.strftime":
        return len(call.args) == 1
    return name == "time.time" or name.rpartition(".")[2] in _CLOCKS


def _origins(name: ast.Name, places: list[Place]) -> list[tuple[ast.expr, list[Place]]]:
    """The expressions that a name stands for, each with the places from which to read it."""
    source = places[0].source
    around = [each for each in source.functions if each.lineno <= name.lineno <= (each.end_lineno or 0)]
    scopes: list[ast.FunctionDef | ast.Module] = [*reversed(around), source.tree]
    for scope in scopes:
        nodes = list(_own_nodes(scope))
        values = [
            node.value
            for node in nodes
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value and _assigns(node, name.id)
            # A function runs after the scopes around it have been filled.
            if scope is not scopes[0] or (node.end_lineno or 0) < name.lineno
        ]
        if values:
            return [(max(values, key=lambda value: value.lineno), places)]
        for node in nodes:
            if isinstance(node, ast.FunctionDef) and node.name == name.id:
                returns = [each.value for each in _own_nodes(node) if isinstance(each, ast.Return)]
                return [(value, places) for value in returns if value]
        if isinstance(scope, ast.FunctionDef):
            positional = [each.arg for each in scope.args.posonlyargs + scope.args.args]
            if name.id in positional + [each.arg for each in scope.args.kwonlyargs]:
                return _arguments(scope.name, positional, name.id, places[1:])
    return []


def _arguments(
    function: str, positional: list[str], name: str, callers: list[Place]
) -> list[tuple[ast.expr, list[Place]]]:
    for call in callers[0].calls if callers else ():
        if ast.unparse(call.func).rpartition(".")[2] == function:
            given = dict(zip(positional, call.args, strict=False))
            given.update((each.arg or "", each.value) for each in call.keywords)
            return [(given[name], callers)] if name in given else []
    return []


def _assigns(node: ast.Assign | ast.AnnAssign, name: str) -> bool:
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    return any(isinstance(target, ast.Name) and target.id == name for target in targets)


def _own_nodes(scope: ast.AST) -> Iterator[ast.stmt]:
    """Its statements, without those of the functions and classes inside it."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.stmt):
            yield node
            if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                yield from _own_nodes(node)
