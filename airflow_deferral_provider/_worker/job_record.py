"""Keeps a job's id beyond its try, for the retry of a worker that was killed. It needs Airflow 3.3."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from airflow_deferral_provider._airflow import sdk

KEY = "deferral_job"
VERSION = 1


class JobRecord:
    """On an Airflow without a task state store, it keeps nothing."""

    def __init__(self, context: Any) -> None:
        self._store = (context or {}).get("task_state_store")
        self._ti: Any = (context or {}).get("ti")

    def left_running(self) -> dict[str, Any] | None:
        """The attributes of a job that an earlier try neither saw end nor cancelled."""
        stored = None if self._store is None else self._store.get(KEY)
        # Clearing a task raises its max_tries. Whoever does that wants a new job.
        if not isinstance(stored, dict) or stored["max_tries"] != self._ti.max_tries:
            return None
        if stored["attributes"] is None and stored["try_number"] != self._ti.try_number:
            raise sdk.AirflowFailException(
                f"Try {stored['try_number']} was killed while it submitted its job, which may be running. "
                "This try submits no second one. Clear the task to submit it again."
            )
        attributes: dict[str, Any] | None = stored["attributes"]
        return attributes

    def keep(self, attributes: dict[str, Any] | None) -> None:
        """None says that the job is about to be submitted."""
        if self._store is not None:
            tries = {"try_number": self._ti.try_number, "max_tries": self._ti.max_tries}
            self._store.set(KEY, {"version": VERSION, **tries, "attributes": attributes})

    def forget(self) -> None:
        if self._store is not None:
            with suppress(Exception):  # at worst, a retry finds that the job has ended
                self._store.delete(KEY)
