"""Makes one instance of a mapped task from its arguments, where Airflow would read them from XComs."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping
from typing import Any
from unittest import mock

from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2

_HOME = "airflow.models.expandinput" if IS_AIRFLOW_2 else "airflow.sdk.definitions._internal.expandinput"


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
    expanded = task._get_specified_expand_input().value
    # With expand_kwargs(), the names are not known before the run.
    own = {name: _argument(item, name) for name in expanded} if isinstance(expanded, Mapping) else dict(item)
    instance = task.unmap({"op_kwargs": own} if hasattr(task, "op_kwargs_expand_input") else own)
    instance._dag = task.dag  # Its setter would add the instance to the DAG.
    return instance


def render(task: Any, context: Any, item: Mapping[str, Any] | None) -> None:
    """Render the templates, with the arguments of a mapped task group taken from ``item``."""
    if item is None:
        task.render_template_fields(context)
        return
    of_a_group = pkgutil.resolve_name(f"{_HOME}:MappedArgument")
    with mock.patch.object(of_a_group, "resolve", lambda self, *_, **__: _argument(item, self._key)):
        task.render_template_fields(context)


def _argument(item: Mapping[str, Any], name: str) -> Any:
    if name not in item:
        raise ValueError(f"The task is mapped over {name!r}, which item lacks.")
    return item[name]
