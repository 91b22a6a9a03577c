"""Takes down on a worker what a task's context is made from, and makes the context again in a helper."""

from __future__ import annotations

import copy
import json
import os
import pkgutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2

_IDS = ("dag_id", "task_id", "run_id", "map_index")
_MAX_TEMPLATES = 1024


def take_down(ti: Any) -> dict[str, Any]:
    """As plain JSON. Airflow 2 has the rest in its database."""
    if IS_AIRFLOW_2:
        return {"ti": {name: getattr(ti, name) for name in _IDS}}
    from airflow.sdk.api.datamodels._generated import TaskInstance

    run = ti._ti_context_from_server.model_dump(
        mode="json", exclude={"variables", "connections", "next_method", "next_kwargs", "xcom_keys_to_clear"}
    )
    fields = {name: getattr(ti, name) for name in TaskInstance.model_fields if name != "context_carrier"}
    ids = TaskInstance.model_validate(fields).model_dump(mode="json")
    return {"ti": ids, "run": run, "start_date": ti.start_date.isoformat()}


def given_to_the_run(taken_down: dict[str, Any]) -> dict[str, Any]:
    """The parts of that which users write, by name."""
    run = taken_down.get("run", {}).get("dag_run", {})
    return {
        "conf": run.get("conf"),
        "note": run.get("note"),
        "asset events": run.get("consumed_asset_events"),
    }


def jinja_env_of(dag: Any) -> Any:
    """One that compiles each template once, because that costs more than the rest of a poke."""
    env = dag.get_template_env()
    if not dag.user_defined_filters:  # Jinja calls a filter of a constant while it compiles
        env.compile = lru_cache(_MAX_TEMPLATES)(env.compile)
        # Before any fork, since what a fork compiles is gone with it.
        sensors = (task for task in dag.tasks if hasattr(getattr(task, "operator_class", task), "poke"))
        for text in islice(chain.from_iterable(map(_templates_of, sensors)), _MAX_TEMPLATES):
            with suppress(Exception):
                env.from_string(text)
    return env


def _templates_of(task: Any) -> Iterator[str]:
    arguments = getattr(task, "partial_kwargs", vars(task))
    pending = [arguments.get(name) for name in task.template_fields]
    for value in islice(pending, _MAX_TEMPLATES):
        if type(value) in (list, tuple, dict):
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str):
            yield value


@contextmanager
def made_again(task: Any, taken_down: dict[str, Any], jinja_env: Any) -> Iterator[tuple[Any, Any]]:
    """A fresh, rendered copy of a task and its context, which is the current one inside the block."""
    with ExitStack() as stack:
        task = _unshared(task.prepare_for_execution())
        ti = _from_database(task, taken_down, stack) if IS_AIRFLOW_2 else _from_record(task, taken_down)
        context = (
            ti.get_template_context(ignore_param_exceptions=False)
            if IS_AIRFLOW_2
            else ti.get_template_context()
        )
        stack.enter_context(sdk.set_current_context(context))
        ti.render_templates(context=context, jinja_env=jinja_env)
        variables = sdk.context_to_airflow_vars(context, in_env_var_format=True)
        os.environ.update(variables)
        for name in variables:
            stack.callback(os.environ.pop, name, None)
        if IS_AIRFLOW_2:
            _session_of_the_task().close()  # or its transaction would last as long as the poke
        yield ti.task, context


def _session_of_the_task() -> Any:
    return pkgutil.resolve_name("airflow.utils.task_instance_session:get_current_task_instance_session")()


def _from_database(task: Any, taken_down: dict[str, Any], stack: ExitStack) -> Any:
    from airflow.utils.session import create_session

    session = stack.enter_context(create_session())
    keep_session = pkgutil.resolve_name(
        "airflow.utils.task_instance_session:set_current_task_instance_session"
    )
    stack.enter_context(keep_session(session))
    model = pkgutil.resolve_name("airflow.models.taskinstance:TaskInstance")
    ti = model.get_task_instance(**taken_down["ti"], session=session)
    ti.dag_run.dag, ti.task = task.dag, task
    session.expunge_all()  # so that nothing of a poke's doing is written back
    ti.next_method = None
    return ti


def _from_record(task: Any, taken_down: dict[str, Any]) -> Any:
    from airflow.sdk.api.datamodels._generated import TaskInstance, TIRunContext
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    run = TIRunContext.model_validate_json(json.dumps(taken_down["run"]))
    return RuntimeTaskInstance.model_construct(
        **dict(TaskInstance.model_validate(taken_down["ti"])),
        task=task,
        _ti_context_from_server=run,
        max_tries=run.max_tries,
        start_date=sdk.parse(taken_down["start_date"]),
        state="running",
    )


def _unshared(task: Any) -> Any:
    """Airflow renders an argument that has template fields in place, which would show in other runs."""
    task = copy.copy(task)
    arguments = vars(task)
    if hasattr(task, "partial_kwargs"):
        arguments = task.partial_kwargs = dict(task.partial_kwargs)
    arguments.update({name: _copied(arguments[name]) for name in task.template_fields if name in arguments})
    return task


def _copied(value: Any, depth: int = 20) -> Any:
    if not depth:
        return value
    if type(value) in (list, tuple):
        return type(value)(_copied(item, depth - 1) for item in value)
    if type(value) is dict:
        return {key: _copied(item, depth - 1) for key, item in value.items()}
    if fields := getattr(value, "template_fields", None):
        value = copy.copy(value)
        for name in fields:
            setattr(value, name, _copied(getattr(value, name), depth - 1))
    return value
