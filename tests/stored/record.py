"""
Adds what today's code stores to the file of today's version. Run it once for a release:

    .venvs/3.3/bin/pytest tests/stored/record.py
"""

import json
import pkgutil
import time
from pathlib import Path

import pytest

from airflow_deferral_provider import __version__
from airflow_deferral_provider._contract.events import Recheck, dump
from airflow_deferral_provider.testing import SensorRun
from tests import backends
from tests.servers.triggers.test_stored import announced, check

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


@pytest.mark.parametrize("first", json.loads((FOLDER / "0.1.0.json").read_text())["watchers"])
def test_record_a_watcher(first, release):
    """It has announced the same arrival as the watcher of the first release."""
    trigger = pkgutil.resolve_name(first["trigger"][0])(**first["trigger"][1])
    cursor = trigger._new_cursor()
    cursor.restore(first["cursor"])
    check(cursor, announced(trigger, first))
    stored = {"trigger": trigger.serialize(), "key": trigger._cursor_key, "cursor": cursor.dump()}
    release["watchers"].append(first | stored)
