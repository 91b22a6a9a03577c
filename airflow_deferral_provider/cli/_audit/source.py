"""The text, syntax and comments of DAG files. Parsing is dear, so each is made only on demand."""

from __future__ import annotations

import ast
import io
import tokenize
import zipfile
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path
from types import CodeType
from typing import NamedTuple


class SourceFile:
    def __init__(self, path: str) -> None:
        self.path = path

    @cached_property
    def text(self) -> str:
        """Empty if there is none to read, as for a compiled module in a zip file."""
        path = Path(self.path)
        try:
            if path.is_file():
                return decode_source(path.read_bytes())
            archive = next(parent for parent in path.parents if parent.exists())
            with zipfile.ZipFile(archive) as members:
                return decode_source(members.read(path.relative_to(archive).as_posix()))
        except (OSError, KeyError, SyntaxError, ValueError, zipfile.BadZipFile):
            return ""

    @cached_property
    def tree(self) -> ast.Module:
        try:
            return ast.parse(self.text)
        except (SyntaxError, ValueError):
            return ast.Module([], [])

    @cached_property
    def calls(self) -> dict[int, list[ast.Call]]:
        """By the line that Python reports, which for a method is the line of its name. Outer ones first."""
        calls: dict[int, list[ast.Call]] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Call):
                line = node.func.end_lineno if isinstance(node.func, ast.Attribute) else node.lineno
                calls.setdefault(line or node.lineno, []).append(node)
        return calls

    @cached_property
    def functions(self) -> list[ast.FunctionDef]:
        """Outer ones first."""
        return [node for node in ast.walk(self.tree) if isinstance(node, ast.FunctionDef)]

    def function_of(self, code: CodeType) -> ast.FunctionDef | None:
        for each in self.functions:
            if (each.decorator_list[0] if each.decorator_list else each).lineno == code.co_firstlineno:
                return each
        return None

    @cached_property
    def comments(self) -> list[tokenize.TokenInfo]:
        tokens = tokenize.generate_tokens(io.StringIO(self.text).readline)
        return [token for token in tokens if token.type == tokenize.COMMENT]


class Place(NamedTuple):
    source: SourceFile
    line: int

    @property
    def calls(self) -> list[ast.Call]:
        return self.source.calls.get(self.line, [])

    @property
    def lines(self) -> range:
        """All the lines of the call that is made here."""
        first = min((call.lineno for call in self.calls), default=self.line)
        return range(first, max((call.end_lineno or 0 for call in self.calls), default=self.line) + 1)
