"""Reads what an ``execute()`` does before, around and after the call of its base class's."""

from __future__ import annotations

import ast
import inspect
import textwrap
from functools import lru_cache
from typing import Any

from airflow_deferral_provider._airflow.sensors import own_classes

_LOGGING = ("self.log.", "log.", "logger.", "logging.", "print(")
_PURE = {"bool", "float", "getattr", "hasattr", "int", "isinstance", "len", "list", "repr", "set", "str"}


@lru_cache(64)
def class_with_code_before_the_wait(cls: type) -> type | None:
    """Or around it, or a second wait. Code that only logs, tests, raises, or follows the wait is harmless."""
    for owner in own_classes(cls):
        if "execute" in vars(owner) and not _is_harmless(vars(owner)["execute"]):
            return owner
    return None


def only_calls_its_base(method: Any) -> bool:
    return _is_harmless(method) and not goes_on(method)


def goes_on(method: Any) -> bool:
    """Whether it does more after the call than to log, and to return the result as it is."""
    function = _parsed(method)
    return function is None or block_goes_on(function.body, [])


def why_the_call_cannot_be_left(method: Any) -> str | None:
    """A deferral leaves the method at that call, as an exception. The reason goes on from its name."""
    if (function := _parsed(method)) is None:
        return "has no source that can be read"
    if _has_a_decorator(method, function):
        return "has a decorator, whose clean-up may run at the deferral"
    calls = list(filter(is_base_call, ast.walk(function)))
    if not calls or not all(ast.unparse(call).startswith("super(") for call in calls):
        return "does not itself call super().execute()"
    for node in ast.walk(function):
        if node is not function and (obstacle := _obstacle_around_the_call(node)):
            return f"calls super().execute() inside {obstacle}"
    return None


def _obstacle_around_the_call(node: ast.AST) -> str | None:
    match node:
        case ast.With() if _waits(node):
            return "a `with`, which would end at the deferral"
        case ast.Try(finalbody=[_, *_]) if _waits(node):
            return "a `try` whose `finally` would run at the deferral"
        case ast.Try(body=body, handlers=handlers) if any(map(_waits, body)):
            # Only this one catches the same in both modes. Others may catch the deferral, or miss a failure.
            if any(each.type is None or ast.unparse(each.type) != "Exception" for each in handlers):
                return "a `try` whose `except` would meet other errors after a deferral"
        case ast.FunctionDef() | ast.Lambda() if _waits(node):
            return "another function, whose caller may clean up at the deferral"
    return None


def _parsed(method: Any) -> ast.FunctionDef | None:
    try:
        [function] = ast.parse(textwrap.dedent(inspect.getsource(method))).body
    except (OSError, TypeError, SyntaxError, ValueError):
        return None
    return function if isinstance(function, ast.FunctionDef) else None


def _has_a_decorator(method: Any, function: ast.FunctionDef) -> bool:
    while hasattr(method, "__wrapped__"):  # Airflow wraps every execute(), and so may a class's decorator
        if not getattr(method, "__globals__", {}).get("__name__", "").startswith("airflow."):
            return True
        method = method.__wrapped__
    return any(not ast.unparse(each).endswith("override") for each in function.decorator_list)


def _is_harmless(method: Any) -> bool:
    function = _parsed(method)
    return function is not None and not _has_a_decorator(method, function) and _only_waits(function.body)


def _only_waits(block: list[ast.stmt]) -> bool:
    if not block:
        return True
    first, *rest = block
    if isinstance(first, ast.If) and not _waits(first.test):
        known = _truth_of(first.test)
        branches = [first.body, first.orelse] if known is None else [first.body if known else first.orelse]
        return (known is not None or _is_pure(first.test)) and all(
            _only_waits(each + rest) for each in branches
        )
    if _waits(first):
        waits_once = sum(map(is_base_call, ast.walk(first))) == 1
        goes_on = not isinstance(first, ast.Return)
        return waits_once and _begins_with_the_wait(first) and not (goes_on and any(map(_waits, rest)))
    if isinstance(first, ast.Return | ast.Raise):
        return True
    return _does_nothing(first) and _only_waits(rest)


def _truth_of(test: ast.expr) -> bool | None:
    """Under adoption, the sensor's own ``deferrable`` is off."""
    match test:
        case ast.Attribute(value=ast.Name(id="self"), attr="deferrable"):
            return False
        case ast.Compare(left=left, ops=[ast.Is()], comparators=[ast.Constant(value=bool(value))]):
            return None if (known := _truth_of(left)) is None else known is value
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return None if (known := _truth_of(operand)) is None else not known
        case ast.BoolOp(op=operator, values=[left, *_]) if _truth_of(left) is isinstance(operator, ast.Or):
            return _truth_of(left)
    return None


def _begins_with_the_wait(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        return _begins_with_the_wait(ast.Expr(statement.test))
    if not isinstance(statement, ast.Return | ast.Expr | ast.Assign | ast.AnnAssign):
        return False  # a try, a with or a loop
    [wait] = filter(is_base_call, ast.walk(statement))
    calls = [each for each in ast.walk(statement) if isinstance(each, ast.Call) and not _waits(each)]
    earlier = [each for each in calls if (each.lineno, each.col_offset) < _end_of(wait)]
    is_repeated = any(isinstance(each, ast.comprehension | ast.Lambda) for each in ast.walk(statement))
    return not is_repeated and all(ast.unparse(each.func) in ("super", *_PURE) for each in earlier)


def _end_of(node: Any) -> tuple[int, int]:
    return node.end_lineno, node.end_col_offset


def _does_nothing(statement: ast.stmt) -> bool:
    match statement:
        case ast.Pass() | ast.Import() | ast.ImportFrom() | ast.Expr(value=ast.Constant()):
            return True
        case ast.Expr(value=ast.Call(args=given, keywords=named)) if ast.unparse(statement).startswith(
            _LOGGING
        ):
            return all(map(_is_pure, [*given, *named]))
        case ast.Assign(targets=[ast.Name()], value=value) | ast.AnnAssign(target=ast.Name(), value=value):
            return value is None or _is_pure(value)
    return False


def _is_pure(node: ast.AST) -> bool:
    return all(ast.unparse(each.func) in _PURE for each in ast.walk(node) if isinstance(each, ast.Call))


def block_goes_on(block: list[ast.stmt], later: list[ast.stmt]) -> bool:
    """``later`` is what runs after the block."""
    for position, statement in enumerate(block):
        if not _waits(statement):
            continue
        rest = [*block[position + 1 :], *later]
        if isinstance(statement, ast.If):
            tests_result = _waits(statement.test)
            if tests_result or block_goes_on(statement.body, rest) or block_goes_on(statement.orelse, rest):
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
        if not ast.unparse(statement).startswith(_LOGGING):
            return True
    return False


def _waits(node: ast.AST) -> bool:
    return any(map(is_base_call, ast.walk(node)))


def is_base_call(node: ast.AST | None) -> bool:
    """``super().execute(...)``, or ``Base.execute(self, ...)``."""
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Call(func=ast.Name(id="super")), attr="execute")):
            return True
        case ast.Call(func=ast.Attribute(attr="execute"), args=[ast.Name(id="self"), *_]):
            return True
    return False
