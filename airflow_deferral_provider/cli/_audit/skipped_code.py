"""Finds an ``execute()`` that goes on after that of its base class. Deferring leaves it at that call."""

from __future__ import annotations

import ast
import inspect
from typing import Any

from airflow_deferral_provider._adoption.classifier import is_ours
from airflow_deferral_provider._adoption.execute import is_base_call
from airflow_deferral_provider._airflow.operators import code_of
from airflow_deferral_provider.cli._audit.load import Folder

CURE = "Run that code from an execute_complete() too, after super().execute_complete()"


def class_that_loses_code(operator: Any, folder: Folder) -> str | None:
    """Its name. A class that has an ``execute_complete`` is taken to know that it may be deferred."""
    if is_ours(operator) or not code_of(operator.__class__).can_defer:
        return None
    for owner in type(operator).__mro__:
        if "execute_complete" in vars(owner) or owner.__module__.startswith("airflow."):
            return None
        if code := getattr(inspect.unwrap(vars(owner).get("execute", object)), "__code__", None):
            functions = folder.source(code.co_filename).functions
            execute = next((each for each in functions if _first_line(each) == code.co_firstlineno), None)
            if execute and _goes_on(execute.body, []):
                return owner.__name__
    return None


def _first_line(function: ast.FunctionDef) -> int:
    return (function.decorator_list[0] if function.decorator_list else function).lineno


def _goes_on(block: list[ast.stmt], later: list[ast.stmt]) -> bool:
    """``later`` is what runs after the block."""
    for position, statement in enumerate(block):
        if not any(map(is_base_call, ast.walk(statement))):
            continue
        rest = [*block[position + 1 :], *later]
        if isinstance(statement, ast.If):
            tests_result = any(map(is_base_call, ast.walk(statement.test)))
            if tests_result or _goes_on(statement.body, rest) or _goes_on(statement.orelse, rest):
                return True
        elif not isinstance(statement, ast.Return | ast.Expr | ast.Assign | ast.AnnAssign):
            return True  # a try, a with or a loop
        elif not is_base_call(statement.value) or (
            not isinstance(statement, ast.Return) and _does_something(rest, statement)
        ):
            return True
    return False


def _does_something(rest: list[ast.stmt], call: ast.stmt) -> bool:
    """Other than to log, and to return the result as it is."""
    targets = getattr(call, "targets", None) or filter(None, [getattr(call, "target", None)])
    results = {"None", *map(ast.unparse, targets)}
    for statement in rest:
        if isinstance(statement, ast.Return):
            return statement.value is not None and ast.unparse(statement.value) not in results
        if not ast.unparse(statement).startswith(("self.log.", "log.", "logger.", "logging.", "print(")):
            return True
    return False
