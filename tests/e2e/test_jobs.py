"""Deferred jobs on an Airflow whose XCom backend is not the default one."""

import pytest

from dev.harness.api import Api
from tests.e2e.open_waits import command
from tests.e2e.world import DEFERRED_ONCE, FAULT_DAGS, call, wait_for_log

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(600)]

NAMES = ("finishes", "cleared", "marked", "moved", "woken")


@pytest.fixture(scope="module")
def api():
    with Api() as api:
        for name in (*NAMES, "killed"):
            api.reply(f"/{name}", body={"id": name})
            api.reply(f"/jobs/{name}", body={"state": "running"})
            api.reply(f"/jobs/{name}/cancel")
        yield api


@pytest.fixture(scope="module")
def runs(world, api):
    with world.airflow(
        FAULT_DAGS / "jobs.py",
        connections={"http_default": api.connection()},
        AIRFLOW__CORE__XCOM_BACKEND="airflow.providers.common.io.xcom.backend.XComObjectStorageBackend",
        AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_PATH=f"file://{world.files}/xcoms",
        AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_THRESHOLD="100",
    ) as airflow:
        airflow.start()
        runs = airflow.trigger(*NAMES)
        for run in runs.values():
            run.wait("deferred", "job")
        airflow.wait(lambda: airflow.db.triggers_held() == [len(NAMES)], "the triggers to be taken")
        yield runs


def posts(api, name):
    return [sent.target for sent in api.requests if sent.method == "POST" and name in sent.target]


def is_watched(run, api):
    """Beyond the worker's one request."""
    polls = lambda: [sent for sent in api.requests if sent.target == f"/jobs/{run.dag_id}"]  # noqa: E731
    return run.airflow.wait(lambda: len(polls()) > 1, "the trigger to poll")


def test_a_job_is_submitted_once_and_finishes(runs, api, world):
    api.reply("/jobs/finishes", body={"state": "done"})
    runs["finishes"].wait("success", "job")
    assert runs["finishes"].task("job").history == DEFERRED_ONCE
    assert (runs["finishes"].xcom("job"), posts(api, "finishes")) == ({"state": "done"}, ["/finishes"])
    assert list(world.files.glob("xcoms/**/*")) == []  # only the try's state is large enough to go there


def test_neither_a_check_nor_a_release_cancels_the_job(runs, api):
    run = runs["woken"]
    assert is_watched(run, api)
    assert command(run.airflow, "check", "--dag", "woken")[0] == 0
    run.wait("deferred", "job", times=2)
    assert command(run.airflow, "release", "--dag", "woken", "--reason", "it will finish")[0] == 0
    run.wait("success", "job")
    assert posts(api, "woken") == ["/woken"]


@pytest.mark.airflow_3_3
def test_clearing_the_task_cancels_its_job_and_not_the_next(runs, api):
    run = runs["cleared"]
    assert is_watched(run, api)
    api.reply("/cleared", body={"id": "cleared-again"})
    api.reply("/jobs/cleared-again", body={"state": "running"})
    call(run.airflow, "POST", "dags/cleared/clearTaskInstances", dry_run=False, only_failed=False)
    run.wait("deferred", "job", times=2)
    run.airflow.wait(lambda: len(posts(api, "cleared")) > 2, "the cancel")
    # Airflow tells the trigger only once it has scheduled the next try, so these come in any order.
    assert sorted(posts(api, "cleared")) == ["/cleared", "/cleared", "/jobs/cleared/cancel"]


@pytest.mark.airflow_3_3
def test_marking_the_task_cancels_its_job(runs, api):
    run = runs["marked"]
    assert is_watched(run, api)
    call(run.airflow, "PATCH", f"dags/marked/dagRuns/{run.run_id}/taskInstances/job", new_state="failed")
    run.airflow.wait(lambda: len(posts(api, "marked")) > 1, "the cancel")
    assert posts(api, "marked") == ["/marked", "/jobs/marked/cancel"]


@pytest.mark.airflow_3_3
def test_a_trigger_that_another_triggerer_takes_over_cancels_nothing(runs, api):
    run, airflow = runs["moved"], runs["moved"].airflow
    assert is_watched(run, api)
    airflow.start("triggerer:second")
    # As happens when the first one's heartbeat is late.
    airflow.db.query(
        "UPDATE trigger SET triggerer_id = (SELECT max(id) FROM job WHERE job_type = 'TriggererJob') "
        "WHERE id = (SELECT trigger_id FROM task_instance WHERE dag_id = 'moved')"
    )
    wait_for_log(run, "job", "The task is still deferred, so its job goes on")
    api.reply("/jobs/moved", body={"state": "done"})
    run.wait("success", "job")
    assert posts(api, "moved") == ["/moved"]


@pytest.mark.airflow_3_3
def test_the_retry_of_a_worker_that_is_killed_takes_its_job_up(runs, api):
    airflow = runs["finishes"].airflow
    run = airflow.trigger("killed")["killed"]
    assert is_watched(run, api)
    [(pid,)] = airflow.db.query("SELECT pid FROM task_instance WHERE dag_id = 'killed'")
    [worker] = [each for each in airflow.processes["scheduler"].tree() if each.pid == pid]
    worker.kill()
    run.wait("running", "job", times=2)
    api.reply("/jobs/killed", body={"state": "done"})
    run.wait("success", "job")
    assert (posts(api, "killed"), run.xcom("job", key="job_id")) == (["/killed"], "killed")
