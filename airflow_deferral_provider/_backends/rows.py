"""A database row is a sequence or, with a dict cursor, a mapping."""

from collections.abc import Mapping
from typing import Any


def cells(row: Any) -> list[Any]:
    return list(row.values() if isinstance(row, Mapping) else row)


def first_cell(row: Any) -> Any:
    return cells(row)[0]
