"""What a user's SQL may do, going by its tokens. In doubt, it writes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

_QUERIES = {"SELECT", "WITH"}
#: The first words of the other statements that change no data.
_HARMLESS = {"VALUES", "TABLE", "FROM", "SHOW", "DESCRIBE", "DESC", "EXPLAIN", "SET", "USE", "DECLARE"}
#: With one of these in it, a statement writes however it begins.
_WRITING = {"INSERT", "UPDATE", "DELETE", "MERGE", "INTO", "EXEC", "EXECUTE"}
_SEQUENCES = {"NEXTVAL", "SETVAL", "NEXT VALUE"}
_SESSION = ("SET_CONFIG", "GET_LOCK", "PG_ADVISORY", "PG_TRY_ADVISORY", ":=")
_PURE_FUNCTIONS = {"COUNT", "MIN", "MAX", "SUM", "AVG", "COALESCE", "CAST", "EXISTS", "NOW"}


class Traits(NamedTuple):
    """The defaults are those of this package's own statements."""

    writes: bool = False
    #: It is one query that only reads, so a cursor can hold it.
    is_lone_query: bool = True
    #: It may leave a setting or a lock behind for the next wait's query.
    changes_session: bool = False
    #: Only the server can tell whether such a function writes.
    calls_function: bool = False


class _Token(NamedTuple):
    #: In capitals. A text, a quoted name or a parameter keeps its quotes or marks, so it equals no keyword.
    text: str
    is_name: bool


def traits_of(sql: str) -> Traits:
    """It blocks for as long as the text takes to read."""
    statements = _statements(sql)
    # In some databases a backslash escapes no quote, and a # after code is an operator, not a comment.
    other_reading = re.sub(r"\\|(?<=\S)[ \t]{0,80}#", " ", sql)
    writes = any(map(_writes, statements + (_statements(other_reading) if other_reading != sql else [])))
    is_lone_query = not writes and len(statements) == 1 and _first_word(statements[0]) in _QUERIES
    tokens = [token for statement in statements for token in statement]
    called = {name.text for name, after in pairwise(tokens) if name.is_name and after.text == "("}
    changes_session = not is_lone_query or any(token.text.startswith(_SESSION) for token in tokens)
    return Traits(writes, is_lone_query, changes_session, bool(called - _PURE_FUNCTIONS))


def _writes(statement: list[_Token]) -> bool:
    return _first_word(statement) not in _QUERIES | _HARMLESS or any(
        (token.text in _WRITING and before.text != ".")
        or not _SEQUENCES.isdisjoint([token.text, f"{before.text} {token.text}"])
        for before, token in pairwise(statement)
    )


def _first_word(statement: list[_Token]) -> str:
    return next((token.text for token in statement if token.text != "("), "")


def _statements(sql: str) -> list[list[_Token]]:
    parts = groupby(_tokens(sql), key=lambda token: token.text == ";")
    return [list(tokens) for is_semicolon, tokens in parts if not is_semicolon]


def _tokens(sql: str) -> Iterator[_Token]:
    from sqlparse import lexer, tokens

    for kind, text in lexer.tokenize(sql.removeprefix("\ufeff")):
        if kind not in tokens.Whitespace and kind not in tokens.Comment:
            yield _Token(text.upper(), kind in tokens.Name or kind in tokens.String.Symbol)
