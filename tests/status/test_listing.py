import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_deferral_provider._airflow.waiting_tasks import Triggerer, WaitingTask
from airflow_deferral_provider._contract.status import Status, dump
from airflow_deferral_provider._status.index import ORDERS, Index, Query, Reader
from airflow_deferral_provider._status.rows import Row
from airflow_deferral_provider._status.store import STATUS_KEY, UPDATE_KEY
from airflow_deferral_provider._status.wait import wait_of
from tests.servers.triggers.test_stored import RELEASES

NOW = 1_800_000_000.0
EARLIER = datetime.fromtimestamp(NOW - 600, UTC)
TASK = WaitingTask("d", "t", "r", -1, 1, "deferred", start_date=EARLIER, deferred_at=EARLIER, triggerer_id=7)
STATUS = Status("third", 1, "a file", "deferred", NOW - 900, NOW + 600, answer="A", answered_at=NOW - 600)


LIVE = {7: Triggerer("here", NOW - 100)}


def update(answer=None, answered_at=None, of="third", **more):
    fields = {"try_number": 1, "host": "here", "written_at": NOW - 5, **more}
    return Status(of, answer=answer, answered_at=answered_at, **fields)


def wait(status=STATUS, update=None, live=LIVE, **task):
    xcoms = {"first_xcom": status and dump(status), "second_xcom": update and dump(update)}
    return wait_of(TASK._replace(**xcoms, **task), live)


def listed(*waits, live=LIVE, now=NOW, has_details=True, **query):
    (index := Index()).put(waits)
    index.read_as(Reader(now, live.keys(), [("d", None, has_details)], []))
    return [Row(*each) for each in index.waits(Query(**query))]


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
    found = wait(status, state=state, class_name=operator)
    assert (found.mode and (found.mode, found.awaited)) == listed_as
    assert len(listed(found)) == bool(listed_as)


def test_a_task_that_is_not_ours_has_its_first_start_and_airflows_deadline():
    soon, long_ago = (datetime.fromtimestamp(NOW + seconds, UTC) for seconds in (60, -5000))
    assert wait(None, times_out_at=soon).deadline == NOW + 60
    for state in ("up_for_reschedule", "scheduled", "running"):
        found = wait(None, state=state, class_name="PythonSensor", first_poke=long_ago)
        assert (found.mode, found.since) == ("reschedule", NOW - 5000)


def test_a_task_that_resumes_holds_no_slot_for_waiting():
    for status, state in ((None, "running"), (None, "queued"), (STATUS, "running")):
        resuming = wait(status, state=state, class_name="S3KeySensor", woken_by="other")
        assert listed(resuming, show="holding_slots") == []


def test_an_official_event_is_not_read_as_one_of_ours():
    assert wait(None, state="scheduled", woken_by="answer").woken_by == "other"


def test_runs_of_a_task_that_is_not_ours_are_not_one_root():
    waits = [wait(None, run_id=run_id) for run_id in ("mon", "tue")]
    assert [row.wait for row in listed(*waits, subject=waits[0].subject)] == waits[:1]


def test_once_the_data_has_come_the_wait_is_neither_late_nor_lacking():
    late = STATUS._replace(late_at=NOW - 1, outage_since=NOW - 9)
    [row] = listed(wait(late, state="scheduled", woken_by="found"))
    assert (row.needs_attention, row.wait.answer) == (False, None)
    assert row.progress == "What it waits for has come, and the task waits for a worker."
    [row] = listed(wait(late, state="scheduled", woken_by="other"))
    assert (row.needs_attention, row.wait.answer) == (True, "A")
    [row] = listed(wait(late._replace(mode="poke"), state="running", woken_by="answer"))
    assert (row.progress, row.wait.answer) == (None, "A")


@pytest.mark.parametrize(
    ("awaited", "together"), [("a file", 2), ("is_ready()", 0), ("MySensor", 0), (None, 0)]
)
def test_only_waits_for_the_same_thing_are_grouped(awaited, together):
    waits = [wait(STATUS._replace(awaited=awaited), task_id=name, operator="MySensor") for name in "ab"]
    assert len(listed(*waits, subject=awaited or "MySensor")) == together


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
    assert [len(listed(each, show="outage")) for each in (wait(down), wait(down, update()))] == [1, 0]


def test_a_deferred_task_that_no_triggerer_has_is_in_trouble():
    new, other = wait(deferred_at=datetime.fromtimestamp(NOW, UTC), triggerer_id=None), {8: LIVE[7]}
    cases = (wait(), LIVE), (wait(), other), (new, other), (new, {})
    assert [len(listed(each, live=live, show="unwatched")) for each, live in cases] == [0, 1, 0, 1]


def test_the_most_urgent_come_first():
    statuses = {
        "late": STATUS._replace(late_at=NOW),
        "outage": STATUS._replace(outage_since=NOW),
        "poked": STATUS._replace(cause="Why", cure="How"),
        "due_soon": STATUS._replace(deadline=NOW + 1),
        "not_yet_late": STATUS._replace(late_at=NOW + 1),
        "foreign": None,
    }
    waits = [wait(status, task_id=name) for name, status in statuses.items()]
    assert [row.wait.task_id for row in listed(*waits)] == list(statuses)


def test_without_details_no_text_of_an_xcom_is_left():
    texts = dict.fromkeys(("awaited", "answer", "error", "cause"), "private")
    found = wait(STATUS._replace(**texts))
    assert "private" not in str(found.without_details())
    assert [len(listed(found, search="private", has_details=has)) for has in (True, False)] == [1, 0]


junk = st.none() | st.floats() | st.integers() | st.text() | st.just("\ud800\0") | st.lists(st.integers())


@given(
    st.dictionaries(st.sampled_from(Status._fields), junk),
    st.dictionaries(st.sampled_from(Status._fields), junk),
)
def test_a_spoilt_xcom_spoils_no_list(status, update):
    xcoms = {"first_xcom": dump(STATUS) | status, "second_xcom": {"version": 1, "id": "third"} | update}
    waits = [wait(map_index=0), wait_of(TASK._replace(**xcoms), LIVE)]
    for order in ORDERS:
        rows = [row.as_json(NOW) for row in listed(*waits, search="t", sort=order)]
        assert len(json.loads(json.dumps(rows, allow_nan=False, ensure_ascii=False).encode())) == 2


@pytest.mark.parametrize("stored", [each for release in RELEASES for each in release.get("statuses", ())])
def test_a_stored_status_is_read(stored):
    task = TASK._replace(first_xcom=stored["xcoms"][STATUS_KEY], second_xcom=stored["xcoms"].get(UPDATE_KEY))
    [row] = listed(wait_of(task, LIVE), now=stored["at"])
    found = row.as_json(stored["at"])
    assert {name: found[name] for name in stored["shown"]} == stored["shown"]


def test_a_sensor_that_stays_says_why_and_is_no_trouble():
    found = wait(STATUS._replace(mode="poke", stays="it is in a pool", cure="Name it."), state="running")
    [row] = listed(found, search="pool")
    assert (row.wait.stays, row.wait.cure, row.needs_attention) == ("it is in a pool", "Name it.", False)
    assert found.without_details().stays is None
