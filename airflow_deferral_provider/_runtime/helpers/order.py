"""What a worker leaves with the trigger, so that a helper can poke in its place."""

from __future__ import annotations

import json
import uuid
from typing import Any, NamedTuple

from airflow_deferral_provider._airflow import dag_files, task_context
from airflow_deferral_provider._airflow.dag_files import DagFile
from airflow_deferral_provider._contract import troubles
from airflow_deferral_provider._runtime.secrets import can_store, scrub
from airflow_deferral_provider.sources import Condition

MAX_CONTEXT_BYTES = 256 * 1024


class Order(NamedTuple):
    """It is stored, as a trigger's condition, so a new field needs a default."""

    #: New at each deferral.
    id: str
    bundle: str | None
    version: str | None
    path: str
    #: As JSON text, since Airflow's serializers take some keys for their own: what the context is made from,
    #: and what the worker's run passes on to the helper's.
    context: str
    memo: str
    request_timeout: float

    @property
    def file(self) -> DagFile:
        return DagFile(self.bundle, self.version, self.path)

    @classmethod
    def read(cls, condition: Condition) -> Order:
        return cls(**{name: value for name, value in condition.items() if name in cls._fields})


def for_a_helper(context: Any, memo: dict[str, Any], timeout: float) -> dict[str, Any] | troubles.Trouble:
    """The source and the condition of the trigger, or why no helper can do it."""
    try:
        ti = context["ti"]
        if user := dag_files.impersonated_user(ti.task):
            return troubles.impersonated(user)
        file, taken_down = dag_files.file_of(ti), task_context.take_down(ti)
    except Exception as error:
        return troubles.no_context(scrub(f"{type(error).__name__}: {error}", None))
    for name, value in task_context.given_to_the_run(taken_down).items():
        if not can_store(name, value) or len(json.dumps(value)) > MAX_CONTEXT_BYTES:
            return troubles.unstorable_run(name, MAX_CONTEXT_BYTES // 1024)
    order = Order(uuid.uuid4().hex, *file, json.dumps(taken_down), json.dumps(memo), timeout)
    return {"source": f"{__package__}.source:HelperSource", "condition": order._asdict()}
