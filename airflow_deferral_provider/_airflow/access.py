"""What a user of the API server may see and do. Only the API server of Airflow 3.1 or later imports this."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import get_user as get_user
from airflow.api_fastapi.core_api.security import requires_access_dag
from airflow.models.dag import DagModel
from cachetools import TTLCache

_TASKS, _XCOMS = DagAccessEntity.TASK_INSTANCE, DagAccessEntity.XCOM

#: A dependency of a route. It answers 401 or 403, and goes by the route's ``dag_id`` if there is one.
may_read_tasks = requires_access_dag("GET", _TASKS)

#: By user, and whether they may read XComs in general: the same for each DAG. Airflow has no filter for
#: that, and some auth managers send a request for each DAG of a batch.
_xcom_rights: TTLCache[tuple[str, bool], dict[str, bool]] = TTLCache(1024, ttl=300)


def readable(
    user: Any, dag_ids: Collection[str], missing: Collection[str], asked_for: str | None
) -> dict[str, bool]:
    """
    Those of the DAGs whose tasks the user may read, and for each whether its XComs may be read too.

    It has the rule of Airflow's own list of task instances. Only one thread may call it at a time.

    :param missing: those of them that do not exist, and so are in no list that the auth manager gives.
    :param asked_for: the ``dag_id`` that ``may_read_tasks`` has allowed.
    """
    dags = get_auth_manager().get_authorized_dag_ids(user=user).intersection(dag_ids)
    dags |= {each for each in missing if _allows(user, "GET", _TASKS, DagDetails(id=each))}
    if asked_for and not _allows(user, "GET", _TASKS, DagDetails()):
        dags &= {asked_for}
    known = _xcom_rights.setdefault((user.get_id(), _allows(user, "GET", _XCOMS, DagDetails())), {})
    if new := _details_of(sorted(dags - known.keys())):
        batch: Any = [{"method": "GET", "access_entity": _XCOMS, "details": each} for each in new]
        allows_all = get_auth_manager().batch_is_authorized_dag(batch, user=user)
        known |= {str(each.id): allows_all or _allows(user, "GET", _XCOMS, each) for each in new}
    return {dag_id: known[dag_id] for dag_id in dags}


def may_edit_tasks(user: Any, dag_id: str) -> bool:
    return _allows(user, "PUT", _TASKS, *_details_of([dag_id]))


def editable(user: Any, asked_for: str | None) -> set[str]:
    """For offering actions. Each of those asks ``may_edit_tasks`` again."""
    if asked_for:
        return {asked_for} if may_edit_tasks(user, asked_for) else set()
    if not _allows(user, "PUT", _TASKS, DagDetails()):
        return set()
    return get_auth_manager().get_authorized_dag_ids(user=user, method="PUT")


def _allows(user: Any, method: Any, entity: DagAccessEntity, dag: DagDetails) -> bool:
    return get_auth_manager().is_authorized_dag(method=method, access_entity=entity, details=dag, user=user)


def _details_of(dag_ids: list[str]) -> list[DagDetails]:
    if dag_ids and hasattr(DagModel, "get_dag_id_to_team_name_mapping"):
        teams = DagModel.get_dag_id_to_team_name_mapping(dag_ids)
    else:  # Airflow 3.1
        teams = {dag_id: DagModel.get_team_name(dag_id) for dag_id in dag_ids}
    return [DagDetails(id=dag_id, team_name=teams.get(dag_id)) for dag_id in dag_ids]
