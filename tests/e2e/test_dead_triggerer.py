"""The only triggerer is killed in the middle of the waits, and none takes its place."""

import pytest

from tests.e2e.world import DEFERRED_ONCE, FAULT_DAGS, wait_for_log

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def run(world):
    # Longer than the two short timeouts, so it comes into play for the third task alone.
    with world.airflow(
        FAULT_DAGS / "lost_triggerers.py", AIRFLOW__DEFERRAL__RECHECK_INTERVAL="50"
    ) as airflow:
        airflow.start()
        run = airflow.trigger("orphaned")["orphaned"]
        run.wait("deferred", "arrives", "absent", "rechecked")
        airflow.wait(lambda: airflow.db.triggers_held() == [3], "the triggerer to hold the triggers")
        airflow.kill("triggerer")
        world.redis.client().set("orphan", 1)
        run.finish()
        yield run


@pytest.mark.parametrize("task_id", ["arrives", "rechecked"])
def test_data_that_arrived_is_a_success(run, task_id):
    assert run.task(task_id).history == DEFERRED_ONCE
    wait_for_log(run, task_id, "No triggerer reported")


def test_a_timeout_says_that_no_triggerer_reported(run):
    assert run.task("absent").history == ["running", "deferred", "running", "failed"]
    wait_for_log(run, "absent", "AirflowSensorTimeout")
    assert any(
        "Timed out" in line and "No triggerer reported" in line for line in run.log("absent").split("\n")
    )
