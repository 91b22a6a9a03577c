"""Asset watchers across a triggerer's restart, and the waits on HTTP, object storage and a function."""

import base64
import json
import os
from pathlib import Path

import pytest

from dev.harness.api import Api
from tests.e2e.world import DEFERRED_ONCE
from tests.support import arrivals_in

pytestmark = [pytest.mark.e2e, pytest.mark.airflow_3_3, pytest.mark.exhaustive, pytest.mark.timeout(600)]

HERE = Path(__file__).parent
WAITS = ("http", "job", "check", "store")
EVENTS = "SELECT e.extra FROM asset_event e JOIN asset a ON a.id = asset_id WHERE a.name = %s ORDER BY e.id"
CURSOR = "SELECT s.value FROM asset_state_store s JOIN asset a ON a.id = asset_id WHERE a.name = %s"


@pytest.fixture(scope="module")
def api():
    with Api() as api:
        yield api


@pytest.fixture(scope="module")
def airflow(world, api):
    world.touch("old.csv")
    world.put("new/old.csv")
    world.postgres.execute(
        "CREATE TABLE loads (id numeric(38, 0), status text, at timestamptz DEFAULT now())"
    )
    world.postgres.execute("INSERT INTO loads VALUES (1, 'success')")
    with world.airflow(
        HERE / "arrival_dags",
        connections=world.connections | {"http_default": api.connection()},
        AIRFLOW__CORE__PLUGINS_FOLDER=str(HERE / "plugins"),
        AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE="True",  # assets start no runs without it
        MARKER=str(world.files / "marker"),
    ) as airflow:
        airflow.start()
        yield airflow
    world.postgres.execute("DROP TABLE loads")


def arrived(airflow, asset, count):
    """The payloads of an asset's events, once there are that many."""
    airflow.wait(lambda: len(airflow.db.query(EVENTS, [asset])) >= count, f"{count} events of {asset}")
    return [extra["payload"] for (extra,) in airflow.db.query(EVENTS, [asset])]


def wait_for_cursor(airflow, asset, count):
    def saved():
        return any(arrivals_in(json.loads(value)) >= count for (value,) in airflow.db.query(CURSOR, [asset]))

    airflow.wait(saved, f"the cursor of {asset} to hold {count}")


def test_each_wait_defers_once_and_returns_its_result(airflow, world, api):
    api.reply("/jobs", body={"id": 7})
    api.reply("/jobs/7", body={"status": "running"})
    run = airflow.trigger("waits")["waits"]
    run.wait("deferred", *WAITS)

    api.reply("/export", body={"status": "done"})
    api.reply("/jobs/7", body={"status": "done", "rows": 3})
    (world.files / "marker").write_text("v1")
    world.put("in/a.csv")

    run.wait("success", *WAITS)
    assert {task: run.task(task).history for task in WAITS} == dict.fromkeys(WAITS, DEFERRED_ONCE)
    assert run.xcom("http") == {"status_code": 200}
    assert run.xcom("job") == {"status": "done", "rows": 3}
    assert [json.loads(request.body) for request in api.requests if request.method == "POST"] == [{"n": 1}]
    assert run.xcom("check") == "v1"
    assert [(match["path"], match["size"]) for match in run.xcom("store")] == [("s3://landing/in/a.csv", 3)]


def test_each_arrival_fires_once_across_a_restart(airflow, world):
    assets = ("files", "objects", "rows")
    for asset in assets:
        wait_for_cursor(airflow, asset, 1)
    paths = [world.touch("1.csv")]
    world.put("new/a.csv")
    world.postgres.execute("INSERT INTO loads VALUES (2, 'success'), (3, 'running')")
    # Delivery is at least once: until the cursor is saved, a restart may repeat an event.
    for asset in assets:
        wait_for_cursor(airflow, asset, 2)

    airflow.stop("triggerer")
    paths.append(world.touch("2.csv"))
    airflow.start("triggerer")
    arrived(airflow, "files", 2)

    # These come last, so any repeat would be stored before them.
    paths.append(world.touch("3.csv"))
    world.put("new/b.csv", b"abcd")
    world.postgres.execute("UPDATE loads SET status = 'success', at = now() WHERE id = 3")
    wait_for_cursor(airflow, "files", 4)
    for asset in ("objects", "rows"):
        wait_for_cursor(airflow, asset, 3)

    assert [(file["path"], file["size"]) for file in arrived(airflow, "files", 3)] == [(p, 0) for p in paths]
    objects = [(each["bucket"], each["key"], each["size"]) for each in arrived(airflow, "objects", 2)]
    assert objects == [("landing", "new/a.csv", 3), ("landing", "new/b.csv", 4)]
    assert [row["id"] for row in arrived(airflow, "rows", 2)] == [2, 3]

    # The triggerer exits if an event holds what its encoder refuses.
    world.touch(os.fsdecode(b"caf\xe9.csv"))
    world.postgres.execute("INSERT INTO loads VALUES (1e20, 'success')")
    assert base64.b64decode(arrived(airflow, "files", 4)[-1]["path"]["base64"]).endswith(b"/caf\xe9.csv")
    assert arrived(airflow, "rows", 3)[-1]["id"] == str(10**20)

    started = "SELECT count(DISTINCT dag_id) FROM dag_run WHERE run_type = 'asset_triggered'"
    airflow.wait(lambda: airflow.db.query(started) == [(3,)], "each asset to start its DAG")
