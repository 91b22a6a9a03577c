import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_deferral_provider._airflow.waiting_tasks import Triggerer, WaitingTask
from airflow_deferral_provider._contract.status import Status, dump
from airflow_deferral_provider._status import views
from airflow_deferral_provider._status.listing import wait_of
from airflow_deferral_provider._status.store import STATUS_KEY, UPDATE_KEY
from tests.servers.triggers.test_stored import RELEASES

NOW = 1_800_000_000.0
EARLIER = datetime.fromtimestamp(NOW - 600, UTC)
TASK = WaitingTask("d", "t", "r", -1, 1, "deferred", "S3KeySensor", None, EARLIER, "a.Trigger", EARLIER, 7)
STATUS = Status("third", 1, "a file", "deferred", NOW - 900, NOW + 600, answer="A", answered_at=NOW - 600)


LIVE = {7: Triggerer("here", NOW - 100)}


def update(answer=None, answered_at=None, of="third", **more):
    fields = {"try_number": 1, "host": "here", "written_at": NOW - 5, **more}
    return Status(of, answer=answer, answered_at=answered_at, **fields)


def wait(status=STATUS, update=None, live=LIVE, **task):
    xcoms = {STATUS_KEY: status and dump(status), UPDATE_KEY: update and dump(update)}
    return wait_of(TASK._replace(**task), xcoms, live, NOW)


@pytest.mark.parametrize(
    ("state", "operator", "status", "listed_as"),
    [
        ("deferred", "BigQueryOperator", None, ("deferred", None)),
        ("up_for_reschedule", "WaitForIt", None, ("reschedule", None)),
        ("running", "PythonSensor", None, ("poke", None)),
        ("running", "BashOperator", None, None),
        ("queued", "PythonSensor", None, None),
        ("queued", "S3KeySensor", STATUS, ("deferred", "a file")),
        ("running", "WaitForIt", STATUS._replace(mode="poke"), ("poke", "a file")),
        ("queued", "S3KeySensor", STATUS._replace(try_number=0), None),
        ("running", "S3KeySensor", STATUS._replace(ended_at=NOW), None),
        ("deferred", "S3KeySensor", STATUS._replace(ended_at=NOW), ("deferred", None)),
    ],
)
def test_what_counts_as_a_wait(state, operator, status, listed_as):
    found = wait(status, state=state, operator=operator)
    assert (found and (found.mode, found.awaited)) == listed_as


@pytest.mark.parametrize(
    ("update", "answer", "since"),
    [
        (update("B", NOW - 5), "B", NOW - 5),
        (update(None, NOW - 5), "A", NOW - 5),
        (update(outage_since=NOW - 5), "A", NOW - 600),
        (update("B", NOW - 700, of="second"), "A", NOW - 600),
        (update("A", NOW - 700, of="second"), "A", NOW - 700),
        (update("A", NOW - 950, of="first", try_number=0), "A", NOW - 600),
        # The trigger has moved since, and would have said so if it saw the same.
        (update("B", NOW - 5, host="there"), "A", NOW - 600),
        (update("B", NOW - 200, written_at=NOW - 200), "A", NOW - 600),
    ],
)
def test_the_last_answer_is_the_triggers_only_if_it_follows_the_workers(update, answer, since):
    assert (wait(update=update).answer, wait(update=update).answered_at) == (answer, since)


def test_a_worker_that_meets_an_outage_does_not_bring_its_older_answer_back():
    down = STATUS._replace(id="fourth", error="refused", outage_since=NOW)
    assert wait(down, update("B", NOW - 300)).answer == "B"


def test_a_trigger_ends_the_outage_that_a_worker_met():
    down = STATUS._replace(error="refused", outage_since=NOW - 600)
    assert (wait(down).needs_attention, wait(down, update()).needs_attention) == (True, False)


def test_a_deferred_task_that_no_triggerer_has_is_in_trouble():
    assert wait(None, live={}).trouble == "No triggerer is running"
    assert wait(live={8: LIVE[7]}).trouble == "No triggerer has taken this wait"
    assert wait(live={8: LIVE[7]}, deferred_at=datetime.fromtimestamp(NOW, UTC)).trouble is None


def test_the_most_urgent_come_first():
    statuses = {
        "late": STATUS._replace(late_at=NOW),
        "outage": STATUS._replace(outage_since=NOW),
        "poked": STATUS._replace(cause="Why", cure="How"),
        "due_soon": STATUS._replace(deadline=NOW + 1),
        "not_yet_late": STATUS._replace(late_at=NOW + 1),
        "foreign": None,
    }
    waits = [wait(status, task_id=name) for name, status in reversed(statuses.items())]
    assert [each.task_id for each in views.ordered(waits, "urgency")] == list(statuses)


def test_without_details_no_text_of_an_xcom_is_left():
    texts = dict.fromkeys(("awaited", "answer", "error", "cause"), "private")
    assert "private" not in str(wait(STATUS._replace(**texts)).without_details())


junk = st.none() | st.floats() | st.integers() | st.text() | st.just("\ud800\0") | st.lists(st.integers())


@given(
    st.dictionaries(st.sampled_from(Status._fields), junk),
    st.dictionaries(st.sampled_from(Status._fields), junk),
)
def test_a_spoilt_xcom_spoils_no_list(status, update):
    xcoms = {STATUS_KEY: dump(STATUS) | status, UPDATE_KEY: {"version": 1, "id": "third"} | update}
    waits = [wait(), wait_of(TASK, xcoms, LIVE, NOW)]
    for order in views.ORDERS:
        listed = [each.as_json() for each in views.ordered(views.matching(waits, "t"), order)]
        assert len(json.loads(json.dumps(listed, allow_nan=False, ensure_ascii=False).encode())) == 2


@pytest.mark.parametrize("stored", [each for release in RELEASES for each in release.get("statuses", ())])
def test_a_stored_status_is_read(stored):
    found = wait_of(TASK, stored["xcoms"], LIVE, stored["at"]).as_json()
    assert {name: found[name] for name in stored["shown"]} == stored["shown"]


def test_a_sensor_that_stays_says_why_and_is_no_trouble():
    found = wait(STATUS._replace(mode="poke", stays="it is in a pool", cure="Name it."), state="running")
    assert (found.stays, found.cure, found.needs_attention) == ("it is in a pool", "Name it.", False)
    assert list(views.matching([found], "pool")) == [found]
    assert found.without_details().stays is None
