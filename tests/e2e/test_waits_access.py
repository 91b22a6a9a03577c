"""What each user may see, under the FAB auth manager."""

import pytest
import requests

from dev.harness import many_waits
from dev.harness.airflow import Airflow
from dev.harness.environments import ROOT

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(900)]

TASKS = ["DAG Runs", "Task Instances"]
#: What each may read.
USERS = {
    "everything": ["DAGs", *TASKS, "XComs"],
    "sales_only": ["DAG:sales", *TASKS, "XComs"],
    "no_xcoms": ["DAGs", *TASKS],
    "no_tasks": ["DAGs", "XComs"],
}
PASSWORD = "a-password-for-tests"


@pytest.fixture(scope="module")
def get(e2e_postgres):
    env = {
        "AIRFLOW__CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
        "AIRFLOW__API__SECRET_KEY": "a-key-for-tests",
        "AIRFLOW__FAB__AUTH_RATE_LIMITED": "False",
    }
    with (
        Airflow(e2e_postgres, [ROOT / "dev/showcase/open_waits.py"], env=env) as airflow,
        requests.Session() as http,
    ):
        http.trust_env = False
        airflow.cli(["fab-db", "migrate"], ["dags", "reserialize"], ["sync-perm", "--include-dags"])
        for dag_id in airflow.trigger("sales", "reports"):
            many_waits.fill(airflow, dag_id, 10)
        for name, resources in USERS.items():
            person = ["-u", name, "-p", PASSWORD, "-f", name, "-l", name, "-e", f"{name}@example.invalid"]
            airflow.cli(
                ["roles", "create", name],
                ["roles", "add-perms", name, "-a", "can_read", "-r", *resources],
                ["users", "create", "-r", name, *person],
            )
        airflow.start("api-server")

        def get(user, path="api/waits", **query):
            headers = {}
            if user:
                login = {"username": user, "password": PASSWORD}
                token = http.post(f"{airflow.url}/auth/token", json=login, timeout=60).json()
                headers["Authorization"] = f"Bearer {token['access_token']}"
            http.cookies.clear()
            return http.get(f"{airflow.url}/deferral/{path}", params=query, headers=headers, timeout=60)

        yield get


@pytest.mark.parametrize("path", ["", "api/waits"])
def test_it_takes_a_login_and_the_right_to_read_tasks(get, path):
    assert [get(user, path).status_code for user in (None, "no_tasks", "no_xcoms")] == [401, 403, 200]


def test_a_user_sees_only_their_dags(get):
    assert get("everything").json()["summary"]["waiting"] == 20
    seen = get("sales_only").json()
    assert (seen["summary"]["waiting"], {wait["dag_id"] for wait in seen["waits"]}) == (10, {"sales"})
    assert all(wait["awaited"].startswith("s3://lake/sales/") for wait in seen["waits"])
    assert get("sales_only", dag_id="reports").status_code == 403
    assert get("sales_only", search="reports").json()["total"] == 0


def test_without_xcoms_nothing_gives_a_condition_or_an_answer_away(get):
    subject = get("everything").json()["waits"][0]["awaited"]
    for query in ({"search": "table_001"}, {"search": "matches"}, {"subject": subject}):
        assert get("everything", **query).json()["total"] > 0
        assert get("no_xcoms", **query).json()["total"] == 0
    for group, total in ((False, 20), (True, 1)):
        response = get("no_xcoms", group=group)
        assert (response.json()["total"], "lake" in response.text, "match" in response.text) == (
            total,
            False,
            False,
        )
