"""XComs that stay in the metadata database whatever the XCom backend, so that one query reads them all."""

from __future__ import annotations

import json
import pkgutil
from types import SimpleNamespace
from typing import Any

from airflow_deferral_provider._airflow import private
from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2


def write(ti: Any, key: str, value: dict[str, Any]) -> None:
    """From a worker or a trigger. It blocks, and in the triggerer must run under asgiref."""
    ids = ids_of(ti)
    text = json.dumps(value)  # a backend's purge() is given every XCom, and may expect text
    if IS_AIRFLOW_2:
        _airflow_2s_base().set(key=key, value=text, **ids)
    else:
        from airflow.sdk.bases.xcom import BaseXCom

        BaseXCom._set_xcom_in_db(key, text, **ids)  # as Airflow does for an operator's links


def read(ti: Any, key: str) -> Any:
    """What ``write`` has written, or else None. It blocks as that does."""
    if IS_AIRFLOW_2:
        from airflow.utils.session import create_session

        with create_session() as session:
            row = session.query(model().value).filter_by(key=key, **ids_of(ti)).first()
            return decoded(row and row.value)
    from airflow.sdk.bases.xcom import BaseXCom

    return decoded(getattr(BaseXCom._get_xcom_db_ref(key=key, **ids_of(ti)), "value", None))


def push(ti: Any, key: str, value: dict[str, Any]) -> None:
    """On a worker. It avoids the XCom backend where it can, which would make a new object each time."""
    if _can_avoid_the_backend(ti):
        write(ti, key, value)
    else:
        ti.xcom_push(key=key, value=json.dumps(value))


def pull(ti: Any, key: str) -> Any:
    """On a worker: what ``push`` has written, in either way."""
    if _can_avoid_the_backend(ti) and isinstance(value := read(ti, key), dict):
        return value
    return parsed(ti.xcom_pull(task_ids=ti.task_id, key=key, map_indexes=_map_index(ti)))


def parsed(pulled: Any) -> Any:
    """Some XCom backends have parsed it already."""
    return json.loads(pulled) if isinstance(pulled, str | bytes) else pulled


def _can_avoid_the_backend(ti: Any) -> bool:
    """A test's stand-in for the task instance has only ``xcom_push`` and ``xcom_pull``."""
    return type(ti).__module__.startswith("airflow.") and not private.missing("xcoms")


def ids_of(ti: Any) -> dict[str, Any]:
    ids = {name: getattr(ti, name) for name in ("dag_id", "task_id", "run_id")}
    return {**ids, "map_index": _map_index(ti)}


def _map_index(ti: Any) -> Any:
    return -1 if ti.map_index is None else ti.map_index


def model() -> Any:
    from airflow.models import xcom

    return _airflow_2s_base() if IS_AIRFLOW_2 else xcom.XComModel


def decoded(value: Any) -> Any:
    """From the database's column. None if it cannot be read."""
    try:
        if isinstance(value, bytes):  # on Airflow 2
            value = _airflow_2s_base()._deserialize_value(SimpleNamespace(value=value), orm=True)
        while isinstance(value, str):  # Airflow 3.0 encodes it once more
            value = json.loads(value)
        return value
    except Exception:
        return None


def _airflow_2s_base() -> Any:
    from airflow.models import xcom

    return vars(xcom)["BaseXCom"]


def delete(ti: Any, key: str) -> None:
    """On a worker: one that the task itself has pushed."""
    if IS_AIRFLOW_2:
        from airflow.utils.session import create_session

        backend = pkgutil.resolve_name("airflow.models.xcom:XCom")
        with create_session() as session:
            backend.delete(session.query(backend).filter_by(key=key, **ids_of(ti)).all(), session=session)
    else:
        from airflow.sdk.execution_time.xcom import XCom

        XCom.delete(key=key, **ids_of(ti))
