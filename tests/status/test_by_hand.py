"""A worker's part of "check now" and "release"."""

import asyncio
import json
import threading

import pytest

from airflow_deferral_provider._airflow import sdk, xcoms
from airflow_deferral_provider._checks.poke_request import LAST_WORD_KEY
from airflow_deferral_provider._contract.events import CheckNow, Release, dump_by_hand
from airflow_deferral_provider._status.actions import release_of
from airflow_deferral_provider._triggerer import last_word
from airflow_deferral_provider.sensors import ExternalTaskSensor, FileSensor, deferrable
from airflow_deferral_provider.sources import Answer, LastingFault, PassingFault, Source
from airflow_deferral_provider.testing import FakeClock, FakeDag
from tests.status.board import ANSWERS, BoardSensor
from tests.support import defer, first_event, make, until

CHECK = dump_by_hand(CheckNow("ana"))
RELEASE = dump_by_hand(Release("ana", "it will not come"))


def test_a_check_keeps_the_deadline_and_ends_a_wait_that_is_over(logs):
    run = defer(BoardSensor(), clock=(clock := FakeClock()))
    deadline = run.status["deadline"]
    clock.sleep_until(clock.time() + 600)
    assert (run.resume(CHECK).state, run.status["deadline"]) == ("deferred", deadline)
    ANSWERS["*"] = Answer.found("here")
    assert (run.resume(CHECK).value, logs.warnings) == ("here", [])


def test_a_check_does_not_count_an_outage_that_was_over():
    ANSWERS["*"] = PassingFault("down")
    run = defer(BoardSensor(), clock=(clock := FakeClock()))
    clock.sleep_until(clock.time() + 2000)
    assert run.resume(CHECK).state == "deferred"


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_release_returns_what_has_come(tmp_path, goes_on, logs, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_FS_DEFAULT", "fs://")
    run = defer(make(FileSensor, filepath=f"{tmp_path}/*", min_count=2, continue_on_timeout=goes_on))
    (tmp_path / "a.csv").touch()
    assert run.resume(RELEASE).value == [f"{tmp_path}/a.csv"]
    assert run.xcoms["released"] == {"user": "ana", "reason": "it will not come"}
    assert run.xcoms.get("timed_out", False) is goes_on
    assert logs.warnings[0] == "ana has released this wait: it will not come"
    assert "(only 1 of 2 matches)" in logs.warnings[1]


def test_so_does_that_of_a_wait_on_another_dag():
    ingest = FakeDag("ingest")
    sensor = make(ExternalTaskSensor, external_dag_id="ingest", external_task_ids=["a", "b"])
    ingest.set_run("2025-03-04", run_id="r", tasks={"a": "success", "b": "running"})
    run = defer(sensor, upstream=ingest, logical_date="2025-03-04")
    assert run.resume(RELEASE).value == {"r": {"a": "success"}}


@pytest.mark.parametrize("answer", [PassingFault("down"), LastingFault("denied"), Answer.failed("no")])
def test_a_release_succeeds_whatever_the_source_says(answer, logs):
    run = defer(BoardSensor())
    ANSWERS["*"] = answer
    assert (run.resume(RELEASE).state, "the last poke failed" in logs.warnings[-1]) == ("success", True)


@pytest.mark.parametrize(
    "error", [ValueError("x"), sdk.AirflowSkipException("x"), sdk.AirflowFailException("x")]
)
def test_or_an_adopted_poke_raises(error):
    def poke():
        if released:
            raise error

    released = []
    run = defer(deferrable(sdk.DecoratedSensorOperator)(task_id="wait", python_callable=poke))
    released.append(True)
    assert run.resume(RELEASE).state == "success"


def test_a_wait_that_is_over_anyway_ends_as_usual():
    run = defer(BoardSensor())
    ANSWERS["*"] = Answer.found("all of it")
    assert (run.resume(RELEASE).value, "released" in run.xcoms) == ("all of it", False)


@pytest.mark.parametrize("value", [[], None, {"__type": "é"}])
def test_a_value_is_returned_without_a_poke(value):
    run, pokes = defer(BoardSensor()), []
    ANSWERS["*"] = lambda: pokes.append(1)
    run.resume(dump_by_hand(release_of("ana", "why", json.dumps(value))))
    assert (run.state, run.value, pokes) == ("success", value, [])


@pytest.mark.parametrize(
    ("reason", "value", "message"),
    [
        (" \n", None, "needs a reason"),
        ("x" * 1001, None, "at most 1,000"),
        ("why", "done", "not JSON"),
        ("why", "NaN", "not JSON"),
        pytest.param("why", "[" * 100_000, "not JSON", id="nested"),
        pytest.param("why", "1" * 2**21, "over the limit", id="large"),
    ],
)
def test_a_bad_release_is_refused(reason, value, message):
    with pytest.raises(ValueError, match=message):
        release_of("ana", reason, value)


def test_a_reason_stays_one_line_of_text():
    assert release_of("ana", " a\r\nINFO b\0 ", None).reason == "a INFO b\\x00"


class Claim(Source):
    items, is_in_flight, may_end = [], threading.Event(), threading.Event()

    @classmethod
    def has_effect(cls, condition):
        return True

    async def check(self, condition):
        if not self.items:
            return Answer.not_yet()
        item = self.items.pop()
        self.is_in_flight.set()
        await until(self.may_end.is_set)
        return Answer.found(item)


class ClaimSensor(BoardSensor):
    source_class = Claim


@pytest.mark.parametrize("asked", [CHECK, RELEASE], ids=["check", "release"])
@pytest.mark.parametrize("moment", ["before a check", "during the check", "after the event"])
async def test_what_a_check_has_just_taken_is_not_lost(asked, moment, monkeypatch, logs):
    run = await asyncio.to_thread(defer, ClaimSensor(poke_interval=0.05))
    monkeypatch.setattr(xcoms, "write", lambda ti, key, value: ti.xcom_push(key=key, value=json.dumps(value)))
    monkeypatch.setattr(last_word, "_PAUSE", 0)
    Claim.is_in_flight.clear()
    Claim.may_end.clear()
    Claim.items[:] = [] if moment == "before a check" else ["the only item"]
    (trigger := run.trigger()).__dict__["task_instance"] = trigger.__dict__["_task_instance"] = run.ti
    watching = asyncio.create_task(first_event(trigger))
    await until(lambda: moment == "before a check" or Claim.is_in_flight.is_set())
    if moment != "after the event":
        watching.cancel()
    Claim.may_end.set()
    await until(lambda: LAST_WORD_KEY in run.xcoms)
    assert "the only item" not in str(run.xcoms)

    await asyncio.to_thread(run.resume, asked | {"last_word_key": trigger.plan.last_word_key})
    assert run.value == (None if moment == "before a check" else "the only item")
    assert not any("stopped reporting" in each for each in logs.warnings)


def test_a_worker_does_not_wait_for_ever_for_a_trigger_that_says_nothing(logs):
    Claim.items.clear()
    run = defer(ClaimSensor(), clock=FakeClock())
    run.resume(CHECK | {"last_word_key": run.trigger().plan.last_word_key})
    assert (run.state, "stopped reporting" in logs.warnings[0]) == ("deferred", True)


class Matches(sdk.BaseSensorOperator):
    def poke(self, context):
        return False

    def execute(self, context):
        super().execute(context)
        return []


def test_a_given_value_is_the_result_whatever_execute_returns():
    run = defer(deferrable(Matches)(task_id="wait"))
    assert run.resume(dump_by_hand(release_of("ana", "by mail", '["a.csv"]'))).value == ["a.csv"]


@pytest.mark.parametrize("value", ['{"__classname__": 1}', str(2**70), '"\\ud800"', '"\\u0000"'])
def test_a_value_that_airflow_cannot_store_is_refused(value):
    with pytest.raises(ValueError, match="cannot store"):
        release_of("ana", "why", value)


class Fragile(BoardSensor):
    def result_so_far(self, answer, context):
        return answer.so_far[0]


def test_a_release_succeeds_though_what_has_come_cannot_be_told():
    run = defer(Fragile()).resume(RELEASE)
    assert (run.state, run.value) == ("success", None)


def test_a_wait_that_has_failed_is_no_longer_ours_to_wake():
    run = defer(BoardSensor())
    ANSWERS["*"] = Answer.failed("broken")
    assert (run.resume(CHECK).state, "ended_at" in run.status) == ("failed", True)
