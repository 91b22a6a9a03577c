"""The steps of docs/guides/rolling-out.md, under waiting tasks."""

import json

import pytest

from dev.harness.airflow import AIRFLOW_3, BIN, COMPONENTS
from tests.e2e.world import FAULT_DAGS

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(900)]

ON = {"AIRFLOW__DEFERRAL__ADOPT_SENSORS": "*"}
OFF = {"AIRFLOW__DEFERRAL__ADOPT_SENSORS": "", "AIRFLOW__OPERATORS__DEFAULT_DEFERRABLE": "True"}
SENSORS = ("in_flight", "mapped", "rescheduled", "timed_out_trigger", "official")


def our_deferred_tasks(airflow):
    report = airflow.home / "waits.json"
    airflow.process(
        "waits", ["sh", "-c", f'"{BIN}/airflow-deferral" waits --json > "{report}"; true']
    ).finish()
    waits = json.loads(report.read_text())["waits"]
    return {wait["task_id"] for wait in waits if wait["mode"] == "deferred" and wait["awaited"]}


def test_no_waiting_task_loses_its_try_when_adoption_is_turned_off(world):
    redis = world.redis.client()
    with world.airflow(FAULT_DAGS / "switched.py", **ON) as airflow:
        airflow.start()
        run = airflow.trigger("switched")["switched"]
        run.wait("deferred", *SENSORS)
        airflow.wait(lambda: run.xcom("in_flight", key="deferral_helper"), "a helper's poke")
        assert our_deferred_tasks(airflow) == set(SENSORS)

        # While the workers are down, a helper takes an item, and Airflow gives another trigger up.
        airflow.stop("scheduler")
        redis.rpush("early", "taken by a helper")
        airflow.wait(lambda: run.task("in_flight").state == "scheduled", "the helper's event")
        airflow.stop("triggerer", *["dag-processor"] * AIRFLOW_3)
        airflow.db.query(
            "UPDATE task_instance SET trigger_timeout = now() WHERE task_id = 'timed_out_trigger'"
        )
        airflow.start(*(name for name in COMPONENTS if name not in ("api-server", "triggerer")), env=OFF)
        run.wait("running", "timed_out_trigger", times=2)
        airflow.start("triggerer", env=OFF)

        run.wait("up_for_reschedule", "rescheduled")
        run.wait("running", "mapped", times=2)
        assert our_deferred_tasks(airflow) == {"official"}  # its stand-in watches on
        redis.rpush("late", "second")
        redis.rpush("later", "third")
        redis.set("ready", 1)
        world.postgres.execute("INSERT INTO load_audit VALUES ('orders', '2025-03-04', 'success')")

        assert run.finish() == "success"
        assert our_deferred_tasks(airflow) == set()  # so the package could now be uninstalled
        results = [run.xcom("in_flight"), run.xcom("mapped", 0), run.xcom("rescheduled")]
        assert results == ["taken by a helper", "second", "third"]
        assert [task.history.count("deferred") for task in run.tasks()] == [1] * 5
        assert airflow.db.query("SELECT DISTINCT try_number FROM task_instance") == [(1,)]
