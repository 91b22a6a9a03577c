"""The life of a job that a sensor waits for: it is started once, and cancelled if the task gives up."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from airflow_deferral_provider._airflow.sdk import Logged
from airflow_deferral_provider._checks import blocking
from airflow_deferral_provider._checks.secrets import can_store, digest_of
from airflow_deferral_provider._contract import plain
from airflow_deferral_provider._worker.job_record import JobRecord
from airflow_deferral_provider.sources import Answer, Condition, LastingFault, PassingFault, Source


@dataclass
class Job:
    """``BaseDeferrableSensor`` documents each of the functions."""

    task: Logged
    source: Callable[[], type[Source] | str | None]
    submit: Callable[[], Mapping[str, Any] | None]
    announce: Callable[[], None]
    cancel_request: Callable[[], Condition | None]
    send_once: Callable[[Condition], Answer]
    record: JobRecord
    #: While it is "starting", there is no id to cancel it by.
    stage: Literal["none", "starting", "running"] = "none"

    def start(self) -> dict[str, Any]:
        """Returns the attributes by which the sensor knows the job."""
        if (attributes := self.record.left_running()) is None:
            attributes = self._submit()
        else:
            self.task.log.info("An earlier try has left its job running, so this one takes that up.")
        self.stage = "running"
        return attributes

    def _submit(self) -> dict[str, Any]:
        self.record.keep(None)
        self.stage = "starting"  # and it stays so if execution_timeout or a signal cuts this short
        try:
            attributes: dict[str, Any] = plain.encode(self.submit() or {})
        except Exception:
            self.forget()
            raise
        with suppress(Exception):  # without it, a retry refuses to submit
            self.record.keep(attributes)
        return attributes

    def forget(self) -> None:
        """Call this once the job is known not to be running."""
        if self.stage != "none":
            self.stage = "none"
            self.record.forget()

    def cancel(self, description: str) -> bool:
        """Ask the job to stop. False if it may still be running after that."""
        if self.stage == "none":
            return True
        try:
            if self.stage == "starting":
                raise LastingFault("the task was stopped while submitting it")
            if (request := self.cancel_request()) is None:
                raise LastingFault("the task has no way to cancel it")
            if (answer := self.send_once(request)).state != "found":
                raise LastingFault(answer.note)
        except Exception as error:
            self.task.log.warning("Could not cancel %s, which may still be running: %s", description, error)
            return False
        self.forget()
        self.task.log.info("Cancelled %s.", description)
        return True

    def cancel_request_to_store(self) -> tuple[Condition, str] | None:
        """With the digest of its connection. A bad request is reported when a worker needs it."""
        with suppress(LastingFault, PassingFault):
            request = self.cancel_request() if self.stage == "running" else None
            if request and all(can_store(name, value) for name, value in request.items()):
                return request, digest_of(blocking.look_up(request.get("conn_id")))
        return None
