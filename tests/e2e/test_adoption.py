"""A DAG that knows nothing of this package, under `[deferral] adopt_sensors = *`."""

import json
import re

import psutil
import pytest

from dev.harness.airflow import BIN, Run
from tests.e2e.world import DEFERRED_ONCE, FAULT_DAGS, LOGICAL_DATE, helpers_of

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(900)]

SENSORS = ("in_house", "workload_done", "redis", "sql", "dynamodb")
ADOPTING = {"AIRFLOW__DEFERRAL__ADOPT_SENSORS": "*"}
KEY, PASSWORD = "eu/2025-03-04/A+B", "export-s3cret-pw"


def warnings_of(run):
    lines = [line for name in SENSORS for line in run.log(name).splitlines()]
    return [line for line in lines if "so a worker" in line or "was true before" in line]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_it_defers_and_finishes_through_a_failover(world):
    redis, dynamodb = world.redis.client(), world.moto.client("dynamodb")
    dynamodb.create_table(
        TableName="jobs",
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
        BillingMode="PAY_PER_REQUEST",
    )
    with world.airflow(FAULT_DAGS / "unaware.py", connections={}, **ADOPTING) as airflow:
        airflow.store_connections(world.connections)
        airflow.cli(["variables", "set", "region", "eu"], ["variables", "set", "export_password", PASSWORD])
        airflow.start()
        run = airflow.trigger("unaware", logical_date=LOGICAL_DATE)["unaware"]
        run.wait("deferred", *SENSORS, timeout=300)
        airflow.wait(lambda: "The poke logged:" in run.log("in_house") or warnings_of(run), "a helper's poke")
        assert warnings_of(run) == []
        redis.set("a/2025-03-04/0", "first")
        redis.set("ready", 1)
        run.wait("success", "redis")

        helpers = helpers_of(airflow, "triggerer")
        assert len(helpers) > 1
        ours = [each for each in airflow.processes["triggerer"].tree() if each not in helpers]
        for process in ours:
            process.kill()
        airflow.processes.pop("triggerer")
        airflow.wait(lambda: all(map(is_gone, helpers)), "the helpers to follow their triggerer", timeout=20)

        redis.mset({"b/2025-03-04/1": "second", KEY: "exported"})
        world.postgres.execute("INSERT INTO load_audit VALUES ('orders', '2025-03-04', 'success')")
        dynamodb.put_item(TableName="jobs", Item={"id": {"S": "2025-03-04"}, "state": {"S": "done"}})
        airflow.start("triggerer:second")

        assert run.finish(timeout=300) == "success"
        assert [task.history for name in SENSORS for task in run.tasks(name)] == [DEFERRED_ONCE] * 6
        assert warnings_of(run) == []
        assert f"INFO - Looking for {KEY} with ***" in run.log("in_house").partition("The poke logged:")[2]
        assert PASSWORD not in run.log("in_house")
        assert (run.xcom("in_house"), run.xcom("in_house", key="looked_for")) == ("exported", KEY)
        assert [run.xcom("workload_done", index) for index in (0, 1)] == ["first", "second"]
        names = "SELECT DISTINCT operator FROM task_instance WHERE task_id IN ('in_house', 'redis')"
        assert sorted(airflow.db.query(names)) == [("ExportSensor",), ("RedisKeySensor",)]


def test_airflow_dags_test_and_doctor(world):
    with world.airflow(FAULT_DAGS / "unaware.py", AIRFLOW__DEFERRAL__MIN_DEFERRAL="0", **ADOPTING) as airflow:
        process = airflow.process("dags-test", ["airflow", "dags", "test", "unaware_alone"])

        def deferrals():
            return process.output().count("running trigger in line")

        try:
            airflow.wait(lambda: deferrals() or process.assert_running(), "the sensor to defer")
            world.redis.client().set("alone", 1)
            process.finish()
        finally:
            process.kill()

        run = Run(airflow, "unaware_alone", airflow.db.query("SELECT run_id FROM dag_run")[0][0])
        assert (run.task("arrives").state, run.task("soft").state) == ("success", "skipped")
        # On a busy machine, the three seconds of "soft" may be over before its helper has started.
        output = re.sub(r"Timed out .*\(no answer yet\)", "", process.output())
        assert "could not check" not in output

        def helpers():
            report = airflow.home / "doctor.json"
            script = f'"{BIN}/airflow-deferral" doctor --json > "{report}"; test $? = 1'
            airflow.process("doctor", ["sh", "-c", script]).finish()
            return [each for each in json.loads(report.read_text())["findings"] if each["check"] == "helpers"]

        airflow.cli(["dags", "reserialize"])
        [finding] = helpers()
        assert (finding["level"], "loads the 1 DAG file that" in finding["message"]) == ("ok", True)
        (airflow.home / "dags" / "unaware.py").write_text("import only_on_workers  # airflow dag")
        [finding] = helpers()
        assert finding["level"] == "warning"
        assert "unaware.py: ModuleNotFoundError: No module named 'only_on_workers'" in finding["message"]
