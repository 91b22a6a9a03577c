"""What burn reports for a real run, against the state changes that the database recorded."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from airflow import __version__

from dev.harness.airflow import AIRFLOW_3, BIN, Airflow
from dev.harness.process import HOST
from dev.harness.servers import answers_http

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(900)]

MAIN = "import sys; from airflow_deferral_provider.cli import main; sys.exit(main())"
TRUE_SECONDS = """
SELECT task_id, sum(extract(epoch FROM until - at))::float, count(*) FROM (
    SELECT task_id, state, at, lead(at) OVER (PARTITION BY task_id, map_index ORDER BY id) AS until
    FROM state_change
) changes WHERE state = 'running' GROUP BY task_id
"""
VERSION = tuple(map(int, __version__.split(".")[:2]))


def start_webserver(airflow):
    user = ["-u", airflow.login, f"--password={airflow.password}", "-r", "Admin"]
    airflow.cli(["users", "create", *user, "-f", "A", "-l", "B", "-e", "admin@example.invalid"])
    airflow.spawn("webserver", [BIN / "airflow", "webserver", "-H", HOST, "-p", airflow.port, "-w", 1])


def test_reported_slot_time_is_the_true_slot_time(e2e_postgres, tmp_path):
    awaited = tmp_path / "ready"
    env = {"AWAITED": str(awaited)}
    if VERSION == (3, 0):
        env["AIRFLOW__API_AUTH__JWT_ISSUER"] = "airflow"  # Without one, a recent PyJWT fails every login.
    if not AIRFLOW_3:
        env["AIRFLOW__API__AUTH_BACKENDS"] = "airflow.providers.fab.auth_manager.api.auth.backend.basic_auth"
    dags, connections = [Path(__file__).with_name("burn_dags")], {"fs_default": {"conn_type": "fs"}}
    with Airflow(e2e_postgres, dags, connections, env) as airflow:
        if not AIRFLOW_3:
            start_webserver(airflow)
        airflow.start()
        run = airflow.trigger("modes")["modes"]
        run.wait("running", "poke")
        run.wait("deferred", "deferred")
        # Each takes 8 s or more, so the wait in poke mode outlasts what burn calls short.
        run.wait("up_for_reschedule", "reschedule", times=5)
        awaited.touch()
        assert run.finish() == "success"
        if not AIRFLOW_3:
            airflow.wait(lambda: answers_http(airflow.port, "/api/v1/version"), "the webserver")
        login = {"AIRFLOW_API_USERNAME": airflow.login, "AIRFLOW_API_PASSWORD": airflow.password}
        burn = subprocess.run(
            [sys.executable, "-c", MAIN, "burn", "--url", airflow.url, "--json", "--allow-hours", "0"],
            env=airflow.env | login,
            capture_output=True,
            text=True,
            timeout=120,
        )
        if burn.returncode != 1:
            log = airflow.home / ("api-server.log" if AIRFLOW_3 else "webserver.log")
            pytest.fail(f"Exit {burn.returncode}: {burn.stderr}\n{log.read_text()[-3000:]}")
        truth = {task: (seconds, runs) for task, seconds, runs in airflow.db.query(TRUE_SECONDS)}

    assert burn.stderr.strip() == ""
    report = json.loads(burn.stdout)
    tasks = {row["task_id"]: row for row in report["by_task"]}
    for name, row in tasks.items():
        print(
            f"{name}: reported {row['waiting_hours'] * 3600:.2f} s; true seconds and runs {truth[name]}", row
        )
    assert tasks.keys() == truth.keys()
    assert tasks["retried"]["tries"] == 2
    for name, (seconds, runs) in truth.items():
        row = tasks[name]
        exact = VERSION >= (3, 2) or (VERSION < (3, 0) and name in ("poke", "retried"))
        assert (row["estimated_hours"] == 0) == exact, name
        if exact:
            # An event is stamped a moment before its transaction changes the state.
            assert row["waiting_hours"] * 3600 == pytest.approx(seconds, abs=runs), name
        elif name in ("poke", "retried"):
            # The start date is stamped a little before the task is running.
            assert seconds - runs < row["waiting_hours"] * 3600 < seconds * 2, name
        else:
            # Runs vary too much on a busy machine for a closer bound.
            assert 0 < row["waiting_hours"] * 3600 < truth["poke"][0], name
    if VERSION not in ((3, 0), (3, 1)):
        for mode in ("poke", "reschedule", "deferred"):
            assert (tasks[mode]["modes"], tasks[mode]["starts"]) == ([mode], truth[mode][1])
        assert tasks["deferred"]["give_back_hours"] == 0 < tasks["reschedule"]["give_back_hours"]
