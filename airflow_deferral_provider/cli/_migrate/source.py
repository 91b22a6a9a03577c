"""A parsed file, and edits to its text. Whatever no edit touches stays exactly as it was."""

from __future__ import annotations

import ast
import re
import warnings
from typing import Any

import libcst as cst
from libcst import metadata


class EditableFile:
    def __init__(self, text: str) -> None:
        parse(text)
        self.text = text
        try:
            module = cst.parse_module(text)
        except cst.ParserSyntaxError as error:
            raise ValueError(f"LibCST cannot parse it: {error.message}") from None
        wrapper = metadata.MetadataWrapper(module, unsafe_skip_copy=True)
        self._positions = wrapper.resolve(metadata.PositionProvider)
        self._names = wrapper.resolve(metadata.QualifiedNameProvider)
        self.parents: Any = wrapper.resolve(metadata.ParentNodeProvider)
        self.nodes = sorted(
            self.parents, key=lambda node: (self.line(node), self._positions[node].start.column)
        )
        self._line_starts = [0, *(end.end() for end in re.finditer(r"\r\n|\r|\n", text))]
        self._edits: list[tuple[int, int, str]] = []

    def line(self, node: cst.CSTNode) -> int:
        return self._positions[node].start.line

    def span(self, node: cst.CSTNode) -> tuple[int, int]:
        where = self._positions[node]
        start, end = (self._line_starts[point.line - 1] + point.column for point in (where.start, where.end))
        return start, end

    def meanings(self, node: cst.CSTNode) -> set[str]:
        """Every full name that an expression may stand for."""
        return {name.name for name in self._qualified(node)}

    def imports(self, node: cst.CSTNode) -> set[str]:
        """Those of its meanings that come from an import."""
        imported = metadata.QualifiedNameSource.IMPORT
        return {name.name for name in self._qualified(node) if name.source is imported}

    def _qualified(self, node: cst.CSTNode) -> Any:
        names: Any = self._names.get(node, ())
        return names() if callable(names) else names

    def literal(self, node: cst.CSTNode) -> Any:
        """The value of an expression, or ``...`` if only running the file would tell."""
        start, end = self.span(node)
        try:
            statement: Any = parse(f"({self.text[start:end]})").body[0]
            return ast.literal_eval(statement.value)
        except (SyntaxError, ValueError, TypeError):
            return ...

    def line_start(self, offset: int) -> int:
        return max(self.text.rfind("\n", 0, offset), self.text.rfind("\r", 0, offset)) + 1

    def indent(self, offset: int) -> str | None:
        """The blanks before an offset, if nothing else is on its line before it."""
        before = self.text[self.line_start(offset) : offset]
        return None if before.strip() else before

    def line_end(self, offset: int) -> str:
        """How the line at this offset ends."""
        found = re.compile(r"\r\n|\r|\n").search(self.text, offset) or re.search(r"\r\n|\r|\n", self.text)
        return found[0] if found else "\n"

    def edit(self, start: int, end: int, text: str) -> None:
        self._edits.append((start, end, text))

    def edited(self) -> str:
        pieces, done = [], 0
        for start, end, text in sorted(self._edits, key=lambda edit: edit[:2]):
            pieces += [self.text[done:start], text]
            done = max(done, end)
        return "".join(pieces) + self.text[done:]


def parse(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # about the user's escape sequences
        return ast.parse(text)
