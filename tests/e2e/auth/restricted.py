"""An auth manager that, unlike Airflow's simple one, tells DAGs and their parts apart."""

import os
from pathlib import Path

from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager

#: The part of a DAG that a user may not read.
HIDDEN = {"no_xcoms": "XCOM", "no_tasks": "TASK_INSTANCE"}


def note(call):
    with Path(os.environ["AIRFLOW_HOME"], "calls").open("a") as calls:
        print(call, file=calls)


def has(user, dag_id):
    return user.username != "sales_only" or dag_id in (None, "sales")


class RestrictedAuthManager(SimpleAuthManager):
    def is_authorized_dag(self, *, method, user, access_entity=None, details=None):
        note(dag_id := getattr(details, "id", None))
        if user.username in HIDDEN and (
            method != "GET" or getattr(access_entity, "name", "") == HIDDEN[user.username]
        ):
            return False
        return has(user, dag_id)

    def filter_authorized_dag_ids(self, *, dag_ids, user, **_):
        note("batch")
        return {dag_id for dag_id in dag_ids if has(user, dag_id)}
