"""Two triggerers die while conditions are being met, and a third takes over."""

import re

import pytest

from tests.e2e.world import DEFERRED_ONCE, FAULT_DAGS, wait_for_log

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(600)]


def test_no_wait_is_lost_and_no_deadline_restarts(world):
    redis = world.redis.client()
    with world.airflow(FAULT_DAGS / "lost_triggerers.py") as airflow:
        # The capacity leaves some triggers for the second triggerer.
        airflow.start(env={"AIRFLOW__TRIGGERER__CAPACITY": "4"})
        run = airflow.trigger("failover")["failover"]
        run.wait("deferred", "arrives", "absent")
        airflow.start("triggerer:second")
        airflow.wait(lambda: airflow.db.triggers_held() == [4, 3], "both triggerers to hold triggers")

        redis.set("part-0", 1)
        airflow.kill("triggerer")
        redis.set("part-1", 1)
        airflow.terminate("triggerer:second")
        redis.mset({"part-2": 1, "part-3": 1})
        airflow.start("triggerer:third")
        redis.mset({"part-4": 1, "part-5": 1})

        run.wait("success", "arrives")
        assert [task.history for task in run.tasks("arrives")] == [DEFERRED_ONCE] * 6
        run.wait("failed", "absent")
        assert run.task("absent").history == ["running", "deferred", "running", "failed"]
        wait_for_log(run, "absent", "Timed out after")
        log = run.log("absent")
        assert 120 <= int(re.search(r"Timed out after (\d+) s", log)[1]) < 145
        # So it was the third triggerer that kept the deadline, and not the scheduler's timer.
        assert "No triggerer reported" not in log
