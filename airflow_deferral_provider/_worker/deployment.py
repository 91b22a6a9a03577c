"""What a worker's run needs of the Airflow around it. ``testing`` has a subclass that needs none."""

from __future__ import annotations

import json
import uuid
from contextvars import ContextVar
from typing import Any

from airflow_deferral_provider._airflow import dag_files, private, task_context, worker, xcoms
from airflow_deferral_provider._airflow.sdk import Logged
from airflow_deferral_provider._checks.faults import safe_error
from airflow_deferral_provider._checks.poke_request import PokeRequest
from airflow_deferral_provider._checks.secrets import can_store
from airflow_deferral_provider._contract.records import Trouble
from airflow_deferral_provider._contract.status import Status
from airflow_deferral_provider._status import store
from airflow_deferral_provider._traces.snapshot import Place, Snapshot
from airflow_deferral_provider._triggerer.helpers.source import HelperSource
from airflow_deferral_provider._worker.check import InTriggerer

MAX_CONTEXT_KIB = 256


class Deployment:
    def triggerer_may_be_alive(self) -> bool:
        return worker.triggerer_may_be_alive()

    def have_this_run_reported_promptly(self) -> None:
        worker.have_this_run_reported_promptly()

    def write_status(self, ti: Any, record: Status, task: Logged) -> None:
        store.write(ti, store.STATUS_KEY, record, task)

    def delete_xcom(self, ti: Any, key: str) -> None:
        xcoms.delete(ti, key)

    def is_outside_the_wait(self, value: Any) -> bool:
        """Whether something that a poke can reach belongs to the world that it looks at."""
        return False

    def places_that_may_move(self, parsed: Snapshot) -> set[Place]:
        """Those to which another process, with a parse of its own, may give other values."""
        return parsed.read_by_the_poke

    def ask_for_a_helper(
        self, context: Any, passed_on: dict[str, Any], timeout: float
    ) -> InTriggerer | Trouble:
        """To the triggerer, the helpers are one more source. Returns its condition, or why none can poke."""
        if missing := private.missing("helpers"):
            return _no_context(f"it has no {missing[0]}")
        try:
            ti = context["ti"]
            if user := dag_files.impersonated_user(ti.task):
                return impersonated(user)
            file, taken_down = dag_files.file_of(ti), task_context.take_down(ti)
        except Exception as error:
            return _no_context(str(safe_error(error)))
        for part, value in task_context.given_to_the_run(taken_down).items():
            if not can_store(part, value) or len(json.dumps(value)) > MAX_CONTEXT_KIB * 1024:
                return _unstorable(part)
        request = PokeRequest(uuid.uuid4().hex, *file, json.dumps(taken_down), json.dumps(passed_on), timeout)
        return InTriggerer(HelperSource, request._asdict())


deployment = ContextVar("deployment", default=Deployment())  # noqa: B039 (it has no state)


def impersonated(user: str) -> Trouble:
    cause = f"The task runs as the user {user}, which a helper process of the triggerer cannot"
    return Trouble("impersonated", cause, "Remove run_as_user, if the poke does not need it.")


def _no_context(error: str) -> Trouble:
    cause = f"This Airflow does not give what a helper process needs to know of the task ({error})"
    return Trouble("no_context", cause, "Upgrade airflow-deferral-provider.")


def _unstorable(part: str) -> Trouble:
    cause = (
        f"A helper process would need the run's {part}, which holds a secret or over {MAX_CONTEXT_KIB} KiB"
    )
    return Trouble("unstorable", cause, "Keep secrets in connections or Variables, and large data elsewhere.")
