"""
Adds what today's code stores to the file of today's version. Run it once for a release:

    .venvs/3.3/bin/pytest tests/stored/record.py
"""

import json
import pkgutil
import runpy
import time
from datetime import timedelta
from pathlib import Path

import pytest

from airflow_deferral_provider import __version__
from airflow_deferral_provider._checks.poke_request import PokeRequest
from airflow_deferral_provider._contract import status
from airflow_deferral_provider._contract.events import CheckNow, Recheck, Release, dump, dump_by_hand
from airflow_deferral_provider._contract.status import Status
from airflow_deferral_provider._status.store import STATUS_KEY, UPDATE_KEY
from airflow_deferral_provider._triggerer.helpers.source import HelperSource
from airflow_deferral_provider._worker.check import InTriggerer
from airflow_deferral_provider.sensors import ExternalTaskSensor
from airflow_deferral_provider.testing import FakeDag, SensorRun
from airflow_deferral_provider.testing._run import _InThisProcess
from dev.harness.aws_jobs import AwsJobs
from dev.harness.contexts import as_a_worker_takes_it_down
from tests import backends
from tests.helpers.test_helpers import DAY, Triggerer
from tests.jobs import parsed, step
from tests.servers.adoption.test_jobs import Checked
from tests.servers.triggers.test_stored import announced, check
from tests.support import make

pytestmark = pytest.mark.usefixtures("no_metadata_database")

FOLDER = Path(__file__).parent
BACKENDS = ["S3", "PostgresAudit", "PostgresSql", "Redis", "File", "Http", "ObjectStorage", "Custom", "Clock"]


@pytest.fixture(scope="module")
def release():
    path = FOLDER / f"{__version__}.json"
    stored = (json.loads(path.read_text()) if path.exists() else {}) | {"waits": [], "watchers": []}
    yield stored
    path.write_text(json.dumps(stored, indent=1) + "\n")


def deferral(run, name):
    assert run.state == "deferred"
    return {
        "name": name,
        "at": time.time(),
        "trigger": run.triggers[-1],
        "xcoms": dict(run.xcoms),
        "method": run.pause.method_name,
    }


@pytest.mark.parametrize("kind", BACKENDS)
def test_record_a_wait(kind, release, request, monkeypatch, tmp_path):
    name = f"stored{__version__.replace('.', '')}{kind.lower()}"
    monkeypatch.setattr(backends, "unique", lambda: name)
    backend = getattr(backends, kind)(request)
    run = SensorRun(backend.sensor(deferrable=True, timeout=7200)).start()
    wait = {"backend": kind, **deferral(run, name)}
    rechecks = Recheck(), Recheck("ConnectionError: refused", wait["at"])
    wait["rechecks"] = [dump(event, mask=lambda value: value) for event in rechecks]
    backend.arrive()
    wait["found"] = run.run_trigger()
    wait["value"] = run.resume(wait["found"]).value
    backend.check(wait["value"])
    # The test that resumes this wait puts its own folder in that place.
    release["waits"].append(json.loads(json.dumps(wait).replace(str(tmp_path), "/FOLDER")))


def test_record_a_job(release, request, monkeypatch):
    name = f"stored{__version__.replace('.', '')}job"
    monkeypatch.setattr(backends, "unique", lambda: name)
    backend = backends.Http(request)
    backend.server.reply("/jobs", 201, {"job": {"id": 7}})
    backend.server.reply("/jobs/7", 200, {"state": "running"})
    release["job"] = deferral(SensorRun(backends.job(backend, deferrable=True)).start(), name)


def test_record_a_wait_on_a_dag(release):
    ingest, noon = FakeDag("ingest"), "2026-02-14T12:00:00+00:00"
    sensor = make(ExternalTaskSensor, external_dag_id="ingest", external_task_id="finalise", deferrable=True)
    run = SensorRun(sensor, logical_date=noon, upstream=ingest).start()
    wait = deferral(run, "ingest")
    ingest.set_run(noon, tasks={"finalise": "success"})
    release["waits_on_dags"] = [wait | {"found": run.run_trigger()}]

    update = Status(run.status["id"], try_number=1, answer="finalise is running", answered_at=wait["at"])
    xcoms = {STATUS_KEY: run.status, UPDATE_KEY: status.dump(update)}
    shown = {"awaited": run.status["awaited"], "answer": update.answer, "late": False}
    release["statuses"] = [{"at": wait["at"], "xcoms": xcoms, "shown": shown}]


def test_record_a_wait_in_a_helper(release, tmp_path, monkeypatch):
    def as_on_airflow(self, context, passed_on, timeout):
        taken_down = json.dumps(as_a_worker_takes_it_down("d", "wait", DAY))
        request = PokeRequest(
            "stored", "dags-folder", None, "dag.py", taken_down, json.dumps(passed_on), timeout
        )
        return InTriggerer(HelperSource, request._asdict())

    monkeypatch.setattr(_InThisProcess, "ask_for_a_helper", as_on_airflow)
    Triggerer(tmp_path, None).write(wait="return False", mode="poke")
    sensor = runpy.run_path(str(tmp_path / "dag.py"))["dag"].get_task("wait")
    release["waits_in_helpers"] = [deferral(SensorRun(sensor).start(), "wait")]


def test_record_an_adopted_job(release, define):
    with AwsJobs() as aws:
        define(aws.connection(), "aws_default")
        run = SensorRun(parsed(lambda: step(Checked, execution_timeout=timedelta(hours=2)))).start()
        wait = deferral(run, *aws.starts)
        aws.end(wait["name"])
        release["adopted_job"] = wait | {"found": run.run_trigger()}


def test_record_what_is_asked_by_hand(release):
    asked = CheckNow("ana"), Release("ana", "it came by mail", '"given"')
    release["by_hand"] = dict(zip(("check", "release"), map(dump_by_hand, asked), strict=True))


@pytest.mark.parametrize("first", json.loads((FOLDER / "0.1.0.json").read_text())["watchers"])
def test_record_a_watcher(first, release):
    """It has announced the same arrival as the watcher of the first release."""
    trigger = pkgutil.resolve_name(first["trigger"][0])(**first["trigger"][1])
    cursor = trigger._new_cursor()
    cursor.restore(first["cursor"])
    check(cursor, announced(trigger, first))
    stored = {"trigger": trigger.serialize(), "key": trigger._cursor_key, "cursor": cursor.dump()}
    release["watchers"].append(first | stored)
