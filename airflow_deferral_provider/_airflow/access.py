"""What a user of the API server may see. Only the API server of Airflow 3.1 or later imports this."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import get_user as get_user
from airflow.api_fastapi.core_api.security import requires_access_dag
from airflow.models.dag import DagModel

#: A dependency of a route. It answers 401 or 403, and goes by the route's ``dag_id`` if there is one.
may_read_tasks = requires_access_dag("GET", DagAccessEntity.TASK_INSTANCE)


def readable(user: Any, dag_ids: Iterable[str]) -> dict[str, bool]:
    """Those of the DAGs whose tasks the user may read, and for each whether its XComs may be read too."""
    manager = get_auth_manager()
    dags = sorted(manager.get_authorized_dag_ids(user=user).intersection(dag_ids))
    teams = _teams_of(dags) if dags else {}

    def allows(dag_id: str, entity: DagAccessEntity) -> bool:
        details = DagDetails(id=dag_id, team_name=teams.get(dag_id))
        return manager.is_authorized_dag(method="GET", access_entity=entity, details=details, user=user)

    return {
        each: allows(each, DagAccessEntity.XCOM)
        for each in dags
        if allows(each, DagAccessEntity.TASK_INSTANCE)
    }


def _teams_of(dag_ids: list[str]) -> dict[str, str | None]:
    if hasattr(DagModel, "get_dag_id_to_team_name_mapping"):
        return DagModel.get_dag_id_to_team_name_mapping(dag_ids)
    return {dag_id: DagModel.get_team_name(dag_id) for dag_id in dag_ids}  # Airflow 3.1
