"""What can be known of a mapped task before it runs."""

from __future__ import annotations

import inspect
import math
from functools import cache
from typing import Any

from airflow_deferral_provider._airflow.mapping import expanded_over, groups_expanded_over
from airflow_deferral_provider._airflow.sdk import BaseOperator

#: Stands for a value from XCom. Rules draw no conclusions from templates.
_UNKNOWN = "{{ unknown }}"
_DECIDE_THE_MODE = {"mode", "deferrable"}


def is_mapped(task: Any) -> bool:
    return not isinstance(task, BaseOperator)


def first_instance(task: Any) -> Any:
    """The operator that Airflow will build for the first item. Only its ``__init__`` knows its defaults."""
    values = expanded_over(task)
    if isinstance(values, dict):
        arguments = {name: _first(items) for name, items in values.items()}
    else:
        arguments = _first(values) if isinstance(_first(values), dict) else {}
    if hasattr(task, "op_kwargs_expand_input"):
        return task.unmap({"op_kwargs": arguments})
    required = _required(task.operator_class) - {"task_id", *task.partial_kwargs}
    return task.unmap(dict.fromkeys(required, _UNKNOWN) | arguments)


def copies(task: Any) -> int:
    """How many instances are sure to be able to run at once. A length from XCom counts as one."""
    count = math.prod(map(_length, groups_expanded_over(task)))
    if is_mapped(task):
        values = expanded_over(task)
        items = values if isinstance(values, list | tuple) else [values]
        unlike = any(isinstance(item, dict) and _DECIDE_THE_MODE & item.keys() for item in items)
        count *= 1 if unlike else _length(values)
    return min(count, task.max_active_tis_per_dag or count, task.max_active_tis_per_dagrun or count)


def _length(values: Any) -> int:
    if isinstance(values, dict):
        return math.prod(len(items) if _is_literal(items) else 1 for items in values.values())
    return len(values) if _is_literal(values) else 1


def _is_literal(items: Any) -> bool:
    return isinstance(items, list | tuple | dict | range)


def _first(items: Any) -> Any:
    if not _is_literal(items):
        return _UNKNOWN
    return next(iter(items.items() if isinstance(items, dict) else items), _UNKNOWN)


@cache
def _required(cls: Any) -> set[str]:
    parameters = inspect.signature(cls.__init__).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
    return {each.name for each in named[1:] if each.default is each.empty}


def class_of(node: Any) -> type:
    cls: type = node.operator_class if is_mapped(node) else node.__class__
    return cls
