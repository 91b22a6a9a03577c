"""What a release stored must resume in every later one. Add files to tests/stored; never change one."""

import asyncio
import json
import pkgutil
import time
from datetime import timedelta

import pytest

from airflow_deferral_provider import __version__, triggers
from airflow_deferral_provider._airflow.sdk import TaskDeferred
from airflow_deferral_provider._backends.file.arrivals import file_mark
from airflow_deferral_provider._checks.blocking import look_up
from airflow_deferral_provider._checks.secrets import digest_of
from airflow_deferral_provider._contract.cursor import Cursor
from airflow_deferral_provider.testing import SensorRun
from tests import backends
from tests.backends import job
from tests.jobs import parsed, step
from tests.servers.adoption.test_jobs import Checked
from tests.support import defer, first_event, on

RELEASES = [json.loads(path.read_text()) for path in sorted(backends.ROOT.glob("tests/stored/*.json"))]
WAITS = [pytest.param(wait, id=wait["backend"]) for release in RELEASES for wait in release["waits"]]


def deferred_as_stored(sensor, wait, folder=""):
    """A run that is deferred as the stored one was."""
    wait = json.loads(json.dumps(wait).replace("/FOLDER", str(folder)))
    run = SensorRun(sensor)
    run.state, run.triggers = "deferred", [tuple(wait["trigger"])]
    run.xcoms.update(wait["xcoms"])
    run.pause = TaskDeferred(trigger=None, method_name=wait["method"], timeout=timedelta(seconds=60))
    # A later release may add arguments, so the trigger need not serialize to the same ones.
    run.trigger = lambda: pkgutil.resolve_name(run.triggers[-1][0])(**run.triggers[-1][1])
    return run


@pytest.mark.slow
@pytest.mark.parametrize("wait", WAITS)
def test_a_stored_wait_and_its_events_resume(wait, request, monkeypatch, wall_clock, tmp_path):
    monkeypatch.setattr(backends, "unique", lambda: wait["name"])
    wall_clock.advance(wait["at"] - time.time())
    backend = getattr(backends, wait["backend"])(request)
    sensor = backend.sensor(deferrable=True)
    arguments = wait["trigger"][1]
    condition = arguments["condition"]
    if digest := arguments.get("connection_digest") or condition.get("deferral_connection"):
        # The server has moved since.
        wait = json.loads(json.dumps(wait).replace(digest, digest_of(look_up(condition["conn_id"]))))
    for event in wait["rechecks"]:
        assert deferred_as_stored(sensor, wait, tmp_path).resume(event).state == "deferred"
    backend.arrive()
    found = deferred_as_stored(sensor, wait, tmp_path).resume(wait["found"])
    assert (found.state, found.value) == ("success", wait["value"])
    run = deferred_as_stored(sensor, wait, tmp_path)
    assert (run.finish().state, run.worker_runs) == ("success", 1)
    assert not run.events[0].get("error")


@pytest.mark.parametrize("wait", [release["job"] for release in RELEASES if "job" in release])
def test_a_stored_job_is_not_submitted_again(wait, request, monkeypatch, wall_clock):
    monkeypatch.setattr(backends, "unique", lambda: wait["name"])
    wall_clock.advance(wait["at"] - time.time())
    backend = backends.Http(request)
    backend.server.reply("/jobs/7", 200, {"state": "done"})
    assert deferred_as_stored(job(backend, deferrable=True), wait).finish().value == {"state": "done"}
    assert {sent.method for sent in backend.server.requests} == {"GET"}


@pytest.mark.parametrize("wait", [release["adopted_job"] for release in RELEASES if "adopted_job" in release])
def test_a_stored_adopted_job_runs_the_rest_of_its_execute(wait):
    run = deferred_as_stored(parsed(lambda: step(Checked)), wait).resume(wait["found"])
    assert run.value == {"job": wait["name"], "ticket": wait["name"].removeprefix("load-")}


@on(backends.File)
@pytest.mark.parametrize("asked", [release["by_hand"] for release in RELEASES if "by_hand" in release])
def test_a_stored_check_and_release_resume(asked, backend):
    run = defer(backend.sensor())
    assert (run.resume(asked["check"]).state, run.resume(asked["release"]).value) == ("deferred", "given")


def announced(trigger, watcher):
    arrival = trigger._arrival(watcher["announced"])
    is_a_file = not isinstance(trigger._new_cursor(), Cursor)
    return arrival._replace(mark=file_mark("announced", 0, 0, 0, 0)) if is_a_file else arrival


def check(cursor, *there):
    """What is announced in three checks, an hour apart."""
    new = []
    for now in (there[0].time + 3600 * hour for hour in range(3)):
        listing = (now, now, {"folder": {each.mark for each in there}})
        new += cursor.take([picked for each in there if (picked := cursor.pick(each))], listing, now)
    return new


@pytest.mark.airflow_3_3
@pytest.mark.parametrize("watcher", [watcher for release in RELEASES for watcher in release["watchers"]])
def test_a_stored_watcher_finds_its_cursor_and_repeats_nothing(watcher):
    trigger = pkgutil.resolve_name(watcher["trigger"][0])(**watcher["trigger"][1])
    assert trigger._cursor_key == watcher["key"]
    old = announced(trigger, watcher)
    new = old._replace(payload={"another": 1}, mark=old.mark and file_mark("another", 0, 0, 0, 0))
    stored = watcher["cursor"]
    for _ in range(2):  # as the release wrote it, and as this one does
        (cursor := trigger._new_cursor()).restore(stored)
        assert [each.payload for each in check(cursor, old, new)] == [new.payload]
        (cursor := trigger._new_cursor()).restore(stored)
        assert check(cursor, old) == []
        stored = json.loads(json.dumps(cursor.dump()))


def test_every_trigger_has_a_stored_form():
    # tests/e2e/test_external_task.py and tests/helpers/test_helpers.py resume the last two.
    kinds = ("waits", "watchers", "waits_on_dags", "waits_in_helpers")
    stored = {each["trigger"][0] for release in RELEASES for kind in kinds for each in release.get(kind, ())}
    assert stored == {f"{triggers.__name__}.{name}" for name in triggers.__all__}


def test_this_version_has_recorded_what_it_stores():
    release = json.loads((backends.ROOT / f"tests/stored/{__version__}.json").read_text())
    assert release["waits"] and release["watchers"] and release["job"]


@on(backends.File)
def test_what_a_later_release_adds_is_ignored(backend):
    run = defer(backend.sensor())
    path, arguments = run.triggers[-1]
    trigger = pkgutil.resolve_name(path)(**arguments, added_later={"by": "0.9.0"})
    run.xcoms["deferral_state"] = json.dumps(json.loads(run.xcoms["deferral_state"]) | {"added_later": 1})
    backend.arrive()
    event = asyncio.run(first_event(trigger))
    assert (event["status"], run.resume(event | {"added_later": 1}).state) == ("found", "success")


def test_a_job_of_0_2_0_can_be_cancelled_and_its_status_brought_up_to_date():
    path, stored = RELEASES[1]["job"]["trigger"]
    trigger = pkgutil.resolve_name(path)(**stored)
    assert trigger.cancel_job == {"request": stored["cancel"], "connection_digest": None, "source": None}
    assert [trigger.plan.status_id, *trigger.plan.known_answers] == stored["condition"][
        "deferral_told"
    ].split()
    assert not [name for name in trigger.condition if name.startswith("deferral_")]
