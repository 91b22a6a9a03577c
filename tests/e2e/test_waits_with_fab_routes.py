"""The same permissions, under the FAB auth manager."""

import pytest

from tests.e2e.test_waits_routes import (  # noqa: F401 (pytest runs them here too)
    PASSWORD,
    get,
    test_a_user_sees_only_their_dags,
    test_it_takes_a_login_and_the_right_to_read_tasks,
    test_without_xcoms_nothing_gives_a_condition_or_an_answer_away,
    with_waits,
)

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(900)]

TASKS = ["DAG Runs", "Task Instances"]
#: What each may read.
USERS = {
    "everything": ["DAGs", *TASKS, "XComs"],
    "sales_only": ["DAG:sales", *TASKS, "XComs"],
    "no_xcoms": ["DAGs", *TASKS],
    "no_tasks": ["DAGs", "XComs"],
}
FAB = {
    "AIRFLOW__CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
    "AIRFLOW__API__SECRET_KEY": "a-key-for-tests",
    "AIRFLOW__FAB__AUTH_RATE_LIMITED": "False",
}


def add_user(name, role, password):
    person = ["-u", name, f"--password={password}", "-f", name, "-l", name, "-e", f"{name}@example.invalid"]
    return ["users", "create", "-r", role, *person]


@pytest.fixture(scope="module")
def airflow(e2e_postgres):
    with with_waits(e2e_postgres, FAB) as airflow:
        airflow.cli(["fab-db", "migrate"], ["sync-perm", "--include-dags"])
        for name, resources in USERS.items():
            airflow.cli(
                ["roles", "create", name],
                ["roles", "add-perms", name, "-a", "can_read", "-r", *resources],
                add_user(name, name, PASSWORD),
            )
        yield airflow
