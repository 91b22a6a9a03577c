"""The Waits page's routes on a real API server and database: what each user may see, and what is listed."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests

from dev.harness import many_waits
from dev.harness.airflow import Airflow

pytestmark = [pytest.mark.e2e, pytest.mark.airflow_3_3, pytest.mark.timeout(400)]

USERS = ("everything", "sales_only", "no_xcoms", "no_tasks")
PASSWORD = "a-password-for-tests"
DAGS = ("sales", "reports")
DAG_FILE = f"""
from airflow.sdk import DAG, BaseOperator
for name in {DAGS}:
    with DAG(name):
        BaseOperator(task_id="wait")
"""


@contextmanager
def with_waits(postgres, env):
    """Each DAG has ten deferred waits, and a task that has not started. Nothing runs."""
    with Airflow(postgres, env=env) as airflow:
        (airflow.home / "dags" / "waits.py").write_text(DAG_FILE)
        airflow.cli(["dags", "reserialize"], *(["dags", "trigger", dag_id] for dag_id in DAGS))
        for dag_id in DAGS:
            many_waits.fill(airflow, dag_id, 10)
        yield airflow


@pytest.fixture(scope="module")
def airflow(e2e_postgres):
    env = {
        "PYTHONPATH": str(Path(__file__).with_name("auth")),
        "AIRFLOW__CORE__AUTH_MANAGER": "restricted.RestrictedAuthManager",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": ",".join(f"{name}:viewer" for name in USERS),
    }
    with with_waits(e2e_postgres, env) as airflow:
        (airflow.home / "passwords.json").write_text(json.dumps(dict.fromkeys(USERS, PASSWORD)))
        yield airflow


@pytest.fixture(scope="module")
def get(airflow):
    airflow.start("api-server")
    with requests.Session() as http:
        http.trust_env = False

        def get(user, path="api/waits", body=None, **query):
            headers = {}
            if user:
                login = {"username": user, "password": PASSWORD}
                token = http.post(f"{airflow.url}/auth/token", json=login, timeout=60).json()
                headers["Authorization"] = f"Bearer {token['access_token']}"
            http.cookies.clear()
            method, address = "GET" if body is None else "POST", f"{airflow.url}/deferral/{path}"
            return http.request(method, address, params=query, json=body, headers=headers, timeout=60)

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
    for group, total in ((False, 20), (True, 2)):
        response = get("no_xcoms", group=group)
        assert (response.json()["total"], "lake" in response.text, "match" in response.text) == (
            total,
            False,
            False,
        )


def listed(get, **query):
    return [(wait["dag_id"], wait["map_index"]) for wait in get("everything", **query).json()["waits"]]


def test_each_wait_is_joined_to_its_own_status_and_trigger(get):
    waits = get("everything", sort="dag").json()["waits"]
    folders = [f"s3://lake/{dag_id}/table_{n:03}" for dag_id in sorted(DAGS) for n in range(10)]
    assert [wait["awaited"].partition("/*")[0] for wait in waits] == folders
    assert {wait["trigger"] for wait in waits} == {"airflow_deferral_provider.triggers.S3KeyTrigger"}


def test_the_list_is_filtered_sorted_and_paged(get):
    assert listed(get, show="late", sort="dag") == [("reports", 7), ("sales", 7)]
    assert listed(get, dag_id="sales", sort="oldest", offset=1, limit=2) == [("sales", 8), ("sales", 7)]
    assert listed(get, search="SALES table_003") == [("sales", 3)]
    assert listed(get, dag_id="sales' OR ''='") == []


@pytest.mark.parametrize("query", [{"limit": 501}, {"offset": -1}, {"sort": "size"}, {"dag_id": "a\0"}])
def test_a_bad_query_is_refused(get, query):
    assert get("everything", **query).status_code == 422


@pytest.mark.parametrize(
    ("change", "undo", "expected"),
    [
        ("state = 'success'", "state = 'deferred'", []),
        ("try_number = 2", "try_number = 1", [None]),  # The status is that of an earlier try.
    ],
)
def test_what_is_over_is_not_shown(get, airflow, change, undo, expected):
    update = "UPDATE task_instance SET {}, updated_at = now() WHERE dag_id = 'sales' AND map_index = 3"
    airflow.db.query(update.format(change))
    try:
        airflow.wait(lambda: awaited_by_the_third(get) == expected, "the list to follow", 20)
    finally:
        airflow.db.query(update.format(undo))
    assert airflow.wait(lambda: any(awaited_by_the_third(get)), "the list to follow back", 20)


def awaited_by_the_third(get):
    return [wait["awaited"] for wait in get("everything", search="sales.wait [3]").json()["waits"]]


def test_search_finds_a_map_label(get, airflow):
    airflow.db.query(
        "UPDATE task_instance SET rendered_map_index = 'Zürich', updated_at = now() WHERE map_index = 5"
    )
    found = airflow.wait(lambda: listed(get, search="ZÜRICH", sort="dag"), "the label", 20)
    assert found == [("reports", 5), ("sales", 5)]


def test_a_refresh_asks_the_auth_manager_about_no_single_dag(get, airflow):
    calls = airflow.home / "calls"
    get("everything")
    calls.write_text("")
    get("everything")
    assert set(calls.read_text().split()) == {"batch", "None"}


def test_a_chain_stops_at_a_dag_that_the_user_may_not_see(get, airflow):
    def steps_to(dag_id):
        airflow.db.query(
            "UPDATE xcom SET value = to_jsonb(((value #>> '{}')::jsonb || %s::jsonb)::text), "
            "timestamp = now() WHERE dag_id = 'sales' AND map_index = 0",
            [json.dumps({"upstream": json.dumps([dag_id, [1741046400], ["wait"], None, ["success"]])})],
        )
        # Only the root has this name.
        query = {"dag_id": "sales", "search": f"{dag_id}.wait" if dag_id == "reports" else dag_id}
        [wait] = airflow.wait(lambda: get("everything", **query).json()["waits"], "the chain", 20)
        return [(step["name"], step["kind"]) for step in wait["blocked_by"]]

    airflow.db.query("UPDATE dag_run SET logical_date = '2025-03-04Z' WHERE dag_id = 'reports'")
    assert steps_to("mistyped") == [("mistyped", "no_dag")]
    assert steps_to("reports") == [("reports.wait [0]", "waiting")]
    response = get("sales_only")
    chains = [wait["blocked_by"] for wait in response.json()["waits"] if wait["blocked_by"]]
    assert ([step["kind"] for [step] in chains], "reports" in response.text) == (["hidden"], False)
    assert "reports" not in get("sales_only", group=True).text
    assert get("no_xcoms", show="blocked").json()["total"] == 0


@pytest.mark.parametrize(
    ("user", "body", "status"),
    [
        (None, {"dag_id": "sales"}, 401),
        ("no_xcoms", {"dag_id": "sales"}, 403),
        ("sales_only", {"dag_id": "reports"}, 403),
        ("everything", {"dag_id": "sale"}, 404),
        ("everything", {}, 422),
        ("everything", {"dag_id": "\ud800"}, 422),
        ("everything", {"dag_id": "sales", "task": "mistyped"}, 422),
        ("everything", {"dag_id": "sales", "run_id": "a\0"}, 422),
        ("everything", {"dag_id": "sales", "map_index": 2**40}, 422),
        ("everything", {"dag_id": "sales", "try_number": 2}, 200),
    ],
)
@pytest.mark.parametrize(("action", "more"), [("check", {}), ("release", {"reason": "why"})])
def test_nothing_is_woken_by_mistake(get, airflow, user, body, status, action, more):
    assert get(user, f"api/{action}", body | more).status_code == status
    assert airflow.db.query("SELECT count(*) FROM task_instance WHERE state = 'scheduled'") == [(0,)]


def test_of_requests_at_the_same_time_only_one_wakes_the_task(get, airflow):
    body = {"dag_id": "sales", "map_index": 9, "reason": "why"}
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda _: get("sales_only", "api/release", body).json(), range(4)))
    assert sorted(len(reply["woken"]) for reply in replies) == [0, 0, 0, 1]
    assert airflow.db.query("SELECT owner FROM log WHERE event = 'deferral.release'") == [("sales_only",)]
    [wait] = get("everything", search="sales.wait [9]").json()["waits"]
    assert (wait["progress"], wait["answer"]) == (
        "It has been released, and the task waits for a worker.",
        None,
    )
