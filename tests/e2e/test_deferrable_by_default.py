"""
One Airflow with default_deferrable on, and adoption for one DAG.

All DAGs start at once, and each test delivers its own data.
"""

import runpy

import pytest

from airflow_deferral_provider.testing import run_sensor
from dev.harness.airflow import AIRFLOW_3
from tests.e2e.open_waits import command
from tests.e2e.world import DAGS, DEFERRED_ONCE, LOGICAL_DATE, POLLING_SENSORS, helpers_of, wait_for_log

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(400)]

SWITCHES = {
    "AIRFLOW__OPERATORS__DEFAULT_DEFERRABLE": "True",
    "AIRFLOW__DEFERRAL__ADOPT_SENSORS": "*",
    "AIRFLOW__DEFERRAL__ADOPT_DAGS": "adopted",
}
# Airflow fails a task that resumes before its executor has reported the run that deferred. With twenty tasks
# starting at once on a busy machine, that report could come later than min_deferral allows for.
PROMPT_REPORTS = {"AIRFLOW__CORE__PARALLELISM": "4", "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "1"}


@pytest.fixture(scope="module")
def airflow(world):
    with world.airflow(DAGS, **SWITCHES, **PROMPT_REPORTS) as airflow:
        airflow.start()
        yield airflow


@pytest.fixture(scope="module")
def runs(airflow, world):
    world.put("growing.csv", b"123")
    dag_ids = ("every_sensor", "arguments", "side_effects", "judged", "rescheduled", "timeouts")
    return airflow.trigger(*dag_ids, "adopted", "templated", logical_date=LOGICAL_DATE)


def test_reschedule_mode_succeeds(runs, world):
    run = runs["rescheduled"]
    run.wait("up_for_reschedule", "arrives")
    path = world.touch("rescheduled.txt")
    run.wait("success", "arrives")
    assert "deferred" not in run.task("arrives").history
    assert run.xcom("arrives") == [path]


def test_every_sensor_defers_once_and_returns_what_it_found(runs, world):
    run = runs["every_sensor"]
    run.wait("deferred", *POLLING_SENSORS)
    world.deliver_to_every_sensor()
    run.wait("success", *POLLING_SENSORS, "date_time")
    assert [task.history for task in run.tasks()] == [DEFERRED_ONCE] * 6
    world.assert_results_of_every_sensor(run)


@pytest.fixture(scope="module")
def arguments(runs, world):
    run = runs["arguments"]
    run.wait("deferred", "xcom_args", "native", "mapped")
    for key in ("from-xcom.csv", "n/1.csv", "n/2.csv"):
        world.put(key)
    for name in ("first.txt", "second.txt"):
        world.touch(name)
    run.finish()
    return run


def test_bucket_and_key_from_xcom_args(arguments):
    assert arguments.task("xcom_args").history == DEFERRED_ONCE
    assert [(m["bucket"], m["key"]) for m in arguments.xcom("xcom_args")] == [("landing", "from-xcom.csv")]


def test_template_that_renders_to_a_list(arguments):
    assert arguments.task("native").history == DEFERRED_ONCE
    assert [match["key"] for match in arguments.xcom("native")] == ["n/1.csv", "n/2.csv"]


def test_expanding_over_what_a_sensor_returns(arguments):
    arguments.wait("success", "key_of")
    keys = [arguments.xcom("key_of", task.map_index) for task in arguments.tasks("key_of")]
    assert keys == ["n/1.csv", "n/2.csv"]


def test_expanding_a_sensor(arguments, world):
    assert [task.history for task in arguments.tasks("mapped")] == [DEFERRED_ONCE] * 2
    assert arguments.xcom("mapped", 0) == [str(world.files / "first.txt")]
    assert arguments.xcom("mapped", 1) == [str(world.files / "second.txt")]


def test_callback_and_outlet_fire_once_on_success(runs, airflow, world):
    run, callbacks = runs["side_effects"], world.files / "callbacks.log"
    events = f"SELECT source_dag_id FROM {'asset_event' if AIRFLOW_3 else 'dataset_event'}"
    run.wait("deferred", "wait")
    assert not callbacks.exists()
    assert airflow.db.query(events) == []
    world.touch("announced.txt")
    assert airflow.wait(lambda: callbacks.exists() and callbacks.read_text(), "the callback") == "wait\n"
    assert airflow.wait(lambda: airflow.db.query(events), "the outlet's event") == [("side_effects",)]


def test_check_fn_rejects_until_it_accepts(runs, world):
    run = runs["judged"]
    run.wait("deferred", "wait")
    world.put("growing.csv", b"1234")
    run.wait("deferred", "wait", times=2)
    world.put("growing.csv", b"12345")
    run.wait("success", "wait")
    # A worker ran for each version of the object, and for nothing else.
    assert run.task("wait").history.count("running") == 3
    assert [match["size"] for match in run.xcom("wait")] == [5]


@pytest.mark.exhaustive
def test_a_cleared_sensor_waits_afresh(airflow, world):
    run, redis = airflow.trigger("cleared")["cleared"], world.redis.client()
    run.wait("deferred", "wait")
    redis.set("version", "1")
    assert run.finish() == "success"
    redis.delete("version")
    airflow.cli(["tasks", "clear", "cleared", "--yes"])
    run.wait("deferred", "wait", times=2)
    redis.set("version", "2")
    run.wait("success", "wait", times=2)
    assert run.xcom("wait") == {"key": "version", "value": "2"}


def test_adopted_sensors_defer_and_a_helper_finds_their_data(runs, airflow, world):
    run, names = runs["adopted"], ("in_house", "loaded")
    run.wait("deferred", *names)
    wait_for_log(run, "in_house", "The poke logged:", timeout=180)
    assert "Looking for export/2025-03-04" in run.log("in_house").partition("The poke logged:")[2]
    assert helpers_of(airflow, "triggerer")
    _, report = command(airflow, "waits", "--json", "--dag", "adopted")
    waits = {wait["task_id"]: wait for wait in report["waits"]}
    assert {name: wait["mode"] for name, wait in waits.items()} == dict.fromkeys(names, "deferred")
    assert waits["in_house"]["awaited"] == "ExportSensor, where key is export/2025-03-04"

    world.redis.client().mset({"export/2025-03-04": "exported", "eu/2025-03-04": "loaded"})
    assert run.finish() == "success"
    assert [task.history for task in run.tasks()] == [DEFERRED_ONCE] * 2
    assert (run.xcom("in_house"), run.xcom("loaded", 0)) == ("exported", "loaded")
    # Had no helper found the data, a worker would have, with a warning.
    assert [
        name for name in names if "so a worker" in (log := run.log(name)) or "was true before" in log
    ] == []


def test_run_sensor_renders_what_airflow_renders(runs):
    sensor = runpy.run_path(str(DAGS / "features.py"))["templated"].get_task("text")
    assert runs["templated"].finish() == "success"
    assert run_sensor(sensor, logical_date=LOGICAL_DATE).value == runs["templated"].xcom("text")


def test_soft_fail_skips_at_the_timeout(runs):
    run = runs["timeouts"]
    run.wait("skipped", "soft")
    assert run.task("soft").history == ["running", "deferred", "running", "skipped"]


def test_a_timeout_is_not_retried(runs):
    run = runs["timeouts"]
    run.wait("failed", "hard")
    assert run.task("hard").history == ["running", "deferred", "running", "failed"]
    run.airflow.wait(lambda: "AirflowSensorTimeout" in run.log("hard"), "the error in the log", timeout=20)


def test_reschedule_mode_times_out_counting_from_the_first_poke(runs):
    run = runs["rescheduled"]
    run.wait("failed", "times_out")
    assert set(run.task("times_out").history) == {"running", "up_for_reschedule", "failed"}
    run.airflow.wait(
        lambda: "AirflowSensorTimeout" in run.log("times_out"), "the error in the log", timeout=20
    )
