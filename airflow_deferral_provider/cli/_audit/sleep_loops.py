"""Finds a Python task that is a sensor in all but name."""

from __future__ import annotations

import ast
import inspect
from typing import Any

from airflow_deferral_provider._airflow.operators import code_behind
from airflow_deferral_provider._airflow.sdk import BaseSensorOperator
from airflow_deferral_provider.cli._audit import mapping
from airflow_deferral_provider.cli._audit.load import Folder

MESSAGE = "Its function polls in a loop with time.sleep(), and holds a worker slot all the while."
CURE = (
    "If it starts a job over HTTP, use HttpJobOperator. Otherwise move the check to a sensor, "
    "such as @task.deferrable_sensor."
)


def polls(node: Any, folder: Folder) -> bool:
    arguments = node.partial_kwargs if mapping.is_mapped(node) else vars(node)
    function = arguments.get("python_callable") or getattr(node, "python_callable", None)
    if not inspect.isfunction(function) or issubclass(mapping.class_of(node), BaseSensorOperator):
        return False
    code = code_behind(function)
    if "sleep" not in (*code.co_names, *code.co_varnames):
        return False
    definition = folder.source(code.co_filename).function_of(code)
    return definition is not None and any(
        _is_open_ended(each) and _sleeps(each) for each in ast.walk(definition)
    )


def _is_open_ended(node: ast.AST) -> bool:
    """A loop over items that sleeps is only pacing itself."""
    if isinstance(node, ast.For) and ast.unparse(node.iter).startswith("range("):
        return any(isinstance(each, ast.Break | ast.Return) for each in ast.walk(node))
    return isinstance(node, ast.While)


def _sleeps(node: ast.AST) -> bool:
    """A sleep after an error is a retry's."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("time.sleep", "sleep"):
        return True
    return not isinstance(node, ast.ExceptHandler) and any(map(_sleeps, ast.iter_child_nodes(node)))
