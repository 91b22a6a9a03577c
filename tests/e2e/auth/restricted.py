"""An auth manager that, unlike Airflow's simple one, tells DAGs and their parts apart."""

from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager

#: The part of a DAG that a user may not read.
HIDDEN = {"no_xcoms": "XCOM", "no_tasks": "TASK_INSTANCE"}


class RestrictedAuthManager(SimpleAuthManager):
    def is_authorized_dag(self, *, method, user, access_entity=None, details=None):
        if access_entity and access_entity.name == HIDDEN.get(user.username):
            return False
        return user.username != "sales_only" or getattr(details, "id", None) in (None, "sales")
