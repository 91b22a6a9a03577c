"""Gives a task, or one instance of a mapped task, the arguments that Airflow would read from XComs."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2

_ARGUMENTS = (
    ("airflow.models.expandinput:MappedArgument", "airflow.models.xcom_arg:PlainXComArg")
    if IS_AIRFLOW_2
    else (
        "airflow.sdk.definitions._internal.expandinput:MappedArgument",
        "airflow.sdk.definitions.xcom_arg:PlainXComArg",
    )
)


def expanded_over(task: Any) -> Any:
    """What was given to a task's ``expand()`` or ``expand_kwargs()``."""
    return task._get_specified_expand_input().value


def groups_expanded_over(task: Any) -> list[Any]:
    """The same, for each mapped group that a task is in."""
    return [group._expand_input.value for group in task.iter_mapped_task_groups()]


def one_instance(task: Any, item: Mapping[str, Any] | None) -> Any:
    """The task itself, unless it has been expanded. ``item`` also holds the arguments of a mapped group."""
    is_expanded = hasattr(task, "partial_kwargs")
    if not is_expanded and task.get_closest_mapped_task_group() is None:
        if item is not None:
            raise ValueError(f"{task.task_id} is not mapped, so it takes no item.")
        return task
    if item is None:
        raise ValueError(f"{task.task_id} is mapped. Pass the arguments of one instance, as item={{...}}.")
    if not is_expanded:
        return task
    expanded = expanded_over(task)
    # With expand_kwargs(), the names are not known before the run.
    own = {name: _argument(item, name) for name in expanded} if isinstance(expanded, Mapping) else dict(item)
    instance = task.unmap({"op_kwargs": own} if hasattr(task, "op_kwargs_expand_input") else own)
    instance._dag = task.dag  # Its setter would add the instance to the DAG.
    return instance


def render(task: Any, context: Any, item: Mapping[str, Any], result_of: Callable[[str, str], Any]) -> None:
    """A mapped group's arguments come from ``item``, and XComs from ``result_of(task_id, key)``."""
    from unittest import mock

    of_a_group, of_a_task = map(pkgutil.resolve_name, _ARGUMENTS)
    with (
        mock.patch.object(of_a_group, "resolve", lambda arg, *_, **__: _argument(item, arg._key)),
        mock.patch.object(
            of_a_task, "resolve", lambda arg, *_, **__: result_of(arg.operator.task_id, arg.key)
        ),
    ):
        task.render_template_fields(context)


def _argument(item: Mapping[str, Any], name: str) -> Any:
    if name not in item:
        raise ValueError(f"The task is mapped over {name!r}, which item lacks.")
    return item[name]
