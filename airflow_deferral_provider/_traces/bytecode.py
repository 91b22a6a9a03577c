"""What a function's code mentions, with that of the functions inside it."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

_IMPORT = dis.opmap["IMPORT_NAME"]


def names_in(code: CodeType) -> set[str]:
    """Of attributes, globals and modules."""
    return {name for each in _with_inner(code) for name in each.co_names}


def words_in(code: CodeType) -> set[str]:
    found = ((*each.co_consts, *each.co_varnames) for each in _with_inner(code))
    return {word for words in found for word in words if isinstance(word, str)}


def imports_in(code: CodeType) -> Iterator[tuple[int, Any, str]]:
    """For each import statement: its number of dots, the names that it takes, and the module."""
    for each in _with_inner(code):
        if _IMPORT in each.co_code[::2]:  # disassembling is slow
            steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
            for level, parts, step in zip(steps, steps[1:], steps[2:], strict=False):
                if step.opcode == _IMPORT:
                    yield level.argval, parts.argval, step.argval


def parameters_of(function: Any) -> list[str]:
    """Those that can be given by position. A secret is known by its name."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)
