from __future__ import annotations

import sys
from collections.abc import AsyncIterator
from typing import Any, ClassVar

from airflow.triggers.base import BaseTrigger, TriggerEvent

from airflow_deferral_provider._contract.records import Plan
from airflow_deferral_provider._triggerer.cancelling import Cancel, cancel_job
from airflow_deferral_provider._triggerer.loop import TriggerLoop
from airflow_deferral_provider.sources import Condition, Source


class ConditionTrigger(BaseTrigger):
    """
    Watches a condition until it holds or a worker should poke. It never fails a task.

    Sensors build their triggers. An argument that a later release adds is ignored, so a change that must not
    be ignored needs a trigger of a new name.

    :param condition: what to wait for, as plain JSON.
    :param connection_digest: of the connection that the worker has used.
    :param request_timeout: the sensor's own, if it has one.
    :param cancel_job: if the sensor has a job, how to stop it.

    The other arguments are the fields of a ``Plan``.
    """

    source: ClassVar[type[Source]]

    def __init__(self, **arguments: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        given = _upgraded(arguments)
        # Thousands of conditions then share one copy of each name.
        self.condition: Condition = {
            sys.intern(str(name)): value for name, value in given["condition"].items()
        }
        self.connection_digest: str | None = given.get("connection_digest")
        self.request_timeout: float | None = given.get("request_timeout")
        self.cancel_job: Cancel | None = given.get("cancel_job")
        self.plan = Plan(**{name: given[name] for name in Plan._fields if given.get(name) is not None})

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = ("condition", "connection_digest", "request_timeout", "cancel_job")
        plan = self.plan._asdict() | {"known_answers": list(self.plan.known_answers)}
        return classpath(self), {name: getattr(self, name) for name in names} | plan

    def run(self) -> AsyncIterator[TriggerEvent]:
        return TriggerLoop(self).run()

    async def on_kill(self) -> None:
        """Airflow 3.3 calls this when a task is cleared or marked, but also when its trigger has moved."""
        if self.cancel_job:
            await cancel_job(self, self.cancel_job)

    async def find_source(self) -> type[Source]:
        return self.source


def _upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """Up to 0.2.0, the condition and the request that cancels a job held some of the other arguments."""
    if "trust" in stored:
        return stored
    condition, request = dict(stored["condition"]), dict(stored.get("cancel") or {})
    status_id, *known_answers = condition.pop("deferral_told", "").split() or [None]
    digest, source = request.pop("deferral_connection", None), request.pop("deferral_source", None)
    return {
        "connection_digest": condition.pop("deferral_connection", None),
        "trust": "confirm" if stored.get("confirm") else "counts",
        "status_id": status_id,
        "known_answers": known_answers,
        "cancel_job": Cancel(request=request, connection_digest=digest, source=source) if request else None,
        **stored,
        "condition": condition,
    }


def classpath(trigger: object) -> str:
    """Ours are stored under their public name, which leaves their modules free to move."""
    module = type(trigger).__module__
    return f"{__package__ if module.startswith(f'{__package__}.') else module}.{type(trigger).__qualname__}"
