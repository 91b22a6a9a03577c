"""Resumes a deferred task from outside its trigger, through the metadata database."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from airflow.models.log import Log
from airflow.models.taskinstance import TaskInstance
from airflow.models.trigger import Trigger
from airflow.triggers.base import TriggerEvent
from airflow.utils.session import create_session
from sqlalchemy import select
from sqlalchemy.orm import Session

from airflow_deferral_provider._airflow import xcoms
from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2
from airflow_deferral_provider._airflow.waiting_tasks import Selection, conditions_of


@contextmanager
def locked(one: Selection) -> Iterator[tuple[Session, Any]]:
    """A transaction, and the task instance if there is one, which nobody else can change meanwhile."""
    with create_session() as session:
        query = select(TaskInstance).where(*conditions_of(one)).with_for_update(of=TaskInstance)
        yield session, session.scalars(query).first()


def trigger_arguments(ti: Any) -> dict[str, Any]:
    return dict(ti.trigger.kwargs)


def note(session: Session, ti: Any, key: str, value: dict[str, Any]) -> None:
    """As ``xcoms.write`` does from a worker."""
    xcoms.model().set(key=key, value=json.dumps(value), session=session, **xcoms.ids_of(ti))


def audit(session: Session, ti: Any, event: str, user: str, details: dict[str, Any]) -> None:
    extra = json.dumps(details, ensure_ascii=False)
    session.add(Log(event=event, task_instance=ti, owner=user[:500], extra=extra))


def resume(session: Session, ti: Any, payload: dict[str, Any]) -> None:
    event: Any = TriggerEvent(payload)
    if IS_AIRFLOW_2:  # its submit_event() opens a second session, which would wait for our lock
        event.handle_submit(task_instance=ti, session=session)
    else:
        Trigger.submit_event(ti.trigger_id, event, session=session)
