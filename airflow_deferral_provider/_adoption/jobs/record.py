"""What the worker that resumes an adopted job needs to know. It is stored in an XCom."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping
from typing import Any, NamedTuple

from airflow_deferral_provider._airflow import xcoms
from airflow_deferral_provider._checks.secrets import can_store
from airflow_deferral_provider._contract import plain
from airflow_deferral_provider._traces.pins import Pins

XCOM_KEY = "deferral_operator"
VERSION = 1
#: Airflow stores this name.
RESUME_METHOD = "_deferral_resume_job"


class Record(NamedTuple):
    #: When ``execution_timeout`` passes, in seconds since the epoch.
    deadline: float | None
    #: The official trigger, for a worker that has to run it or to stop the job.
    trigger_path: str
    trigger_arguments: Any
    #: The official operator's own way to resume.
    method: str
    method_arguments: Any
    #: Whether the resume goes through a subclass's ``execute()``.
    repeats_execute: bool
    pins_before_execute: Pins
    pins_at_the_deferral: Pins

    @property
    def unstorable_argument(self) -> str | None:
        """One that holds a secret or an object. Whoever may read XComs can read a record."""
        arguments = {**plain.decode(self.trigger_arguments), **plain.decode(self.method_arguments)}
        return next((name for name, value in arguments.items() if _is_unstorable(name, value)), None)

    def trigger(self) -> Any:
        return pkgutil.resolve_name(self.trigger_path)(**plain.decode(self.trigger_arguments))


def _is_unstorable(name: str, value: Any) -> bool:
    is_a_kubeconfig = name in ("config_dict", "connection_extras") and bool(
        value
    )  # nothing masks its secrets
    return is_a_kubeconfig or not can_store(name, plain.encode(value))


def save(ti: Any, record: Record) -> None:
    xcoms.push(ti, XCOM_KEY, {"version": VERSION, **record._asdict()})


def load(ti: Any) -> Record | None:
    stored = xcoms.pull(ti, XCOM_KEY)
    return Record(*(stored[name] for name in Record._fields)) if isinstance(stored, Mapping) else None
