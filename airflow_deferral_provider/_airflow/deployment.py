"""What the commands read of a deployment and its DAGs."""

from __future__ import annotations

from typing import Any

from airflow_deferral_provider._airflow.dag_files import DagFile
from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2

#: The option in ``[triggerer]`` that says how many triggers one triggerer takes.
CAPACITY_OPTION = "default_capacity" if IS_AIRFLOW_2 else "capacity"


def parsed_files() -> list[DagFile]:
    """The files of the DAGs that the metadata database knows."""
    from airflow.models.dag import DagModel
    from airflow.utils.session import create_session
    from sqlalchemy import null, select

    dag: Any = DagModel
    if IS_AIRFLOW_2:
        query = select(null(), null(), dag.fileloc).where(dag.is_active)
    else:
        query = select(dag.bundle_name, dag.bundle_version, dag.relative_fileloc).where(~dag.is_stale)
    with create_session() as session:
        return sorted({DagFile(*row) for row in session.execute(query) if row[2]}, key=repr)
