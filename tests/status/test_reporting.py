"""What a wait says while it goes on, in its log and to the list of waits."""

import asyncio
import itertools
import threading
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from airflow_deferral_provider._airflow import xcoms
from airflow_deferral_provider._contract import reporting
from airflow_deferral_provider._triggerer import reports
from airflow_deferral_provider.sensors import CheckSensor, FileSensor
from airflow_deferral_provider.sources import Answer, PassingFault
from airflow_deferral_provider.testing import FakeClock, SensorRun, run_sensor
from tests.status.board import ANSWERS, BoardSensor
from tests.support import until

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


def answers(logs):
    return [line for line in logs.at() if line.startswith("Not yet")]


def test_the_first_line_has_the_thresholds_and_the_deadline(tmp_path, mode, logs, define):
    define({"conn_type": "fs"}, "fs_default")
    for name, text in {"a": "1", "b": "2", "c": ""}.items():
        (tmp_path / f"{name}.csv").write_text(text)
    rules = {"min_count": 3, "min_size": 1, "newer_than": "2020-01-01T00:00:00Z"}
    sensor = FileSensor(task_id="t", filepath=f"{tmp_path}/*.csv", timeout=7200, **rules, **mode)
    run_sensor(sensor, on_wait=lambda: (tmp_path / "c.csv").write_text("3"), clock=FakeClock(NOON))
    first, second = logs.at()[:2]
    assert first.endswith(
        "(at least 3 matches, 1 or more bytes each, modified after 2020-01-01 00:00 UTC). "
        "The wait times out at 2026-03-01 14:00 UTC."
    )
    assert second == "Not yet: only 2 of 3 matches, and 1 too small or too old."


def test_a_worker_tells_each_change_at_a_bounded_rate(logs):
    counter = itertools.count()
    ANSWERS["*"] = lambda: Answer.not_yet(f"{next(counter) // 2} rows")
    run_sensor(BoardSensor(poke_interval=1, timeout=150), clock=FakeClock())
    assert answers(logs) == [f"Not yet: {rows} rows." for rows in (*range(10), 30, 60)]


def test_a_value_that_was_turned_down_is_shown_without_its_secrets(mode, logs):
    ANSWERS["*"] = Answer.found({"rows": 3, "api_key": "k", "link": "https://x/?sig=1", "signature": "s"})
    value = {"rows": 3, "api_key": "***", "link": "***", "signature": "***"}
    told = f"what is there was turned down; the value is {value}"
    run = run_sensor(BoardSensor(judge=lambda *_: False, timeout=10, **mode), clock=FakeClock())
    assert (set(answers(logs)), run.status["answer"]) == ({f"Not yet: {told}."}, told)
    assert told in str(run.error)


def test_the_status_says_why_workers_poke_and_when_the_wait_has_ended():
    run = SensorRun(BoardSensor(deferrable=True), clock=FakeClock(NOON))
    run.triggerer_alive = False
    status = run.start().status
    assert (status["cause"], status["deadline"]) == (
        "No triggerer had a recent heartbeat when this task deferred",
        NOON.timestamp() + 3600,
    )
    ANSWERS["*"] = Answer.found()
    assert ("ended_at" in status, "ended_at" in run.finish().status) == (False, True)


@pytest.fixture
def records(monkeypatch):
    written = []
    monkeypatch.setattr(xcoms, "write", lambda ti, key, value: written.append(value))
    return written


async def deferred():
    return await asyncio.to_thread(SensorRun(BoardSensor(deferrable=True, poke_interval=0.02)).start)


def started(stack, trigger):
    """The task that awaits its event."""
    vars(trigger).update(task_instance=(ti := SimpleNamespace(try_number=1)), _task_instance=ti)
    event = asyncio.ensure_future(anext(trigger.run()))
    stack.push_async_callback(asyncio.gather, event, return_exceptions=True)
    stack.callback(event.cancel)
    return event


async def checks(count=3):
    """Lets the answer be given a few more times."""
    answer, asked = ANSWERS["*"], []
    ANSWERS["*"] = lambda: asked.append(1) or answer
    await until(lambda: len(asked) >= count)


async def test_a_trigger_tells_and_records_only_what_has_changed(records, logs):
    ANSWERS["*"] = Answer.not_yet("empty", remark="as only a worker can tell")
    run, changes = await deferred(), [Answer.not_yet("half"), PassingFault("down"), Answer.not_yet("empty")]
    ANSWERS["*"] = Answer.not_yet("empty")
    async with AsyncExitStack() as stack:
        started(stack, run.trigger())
        await checks()
        assert (records, len(answers(logs))) == ([], 1)
        for count, answer in enumerate(changes, 1):
            ANSWERS["*"] = answer
            await until(lambda count=count: len(records) == count)
        await checks()
    told = [(each.get("answer"), each.get("error")) for each in records]
    assert told == [("half", None), ("half", "down"), (None, None)]
    assert {each["id"] for each in records} == {run.status["id"]}
    assert answers(logs)[1:] == ["Not yet: half.", "Not yet: empty."]


async def test_a_change_that_had_to_wait_for_its_turn_is_told_in_the_end(records, logs, monkeypatch):
    monkeypatch.setattr(reporting, "FREE_CHANGES", 1)
    monkeypatch.setattr(reporting, "SECONDS_PER_CHANGE", 1.0)
    run, counter = await deferred(), itertools.count()
    ANSWERS["*"] = lambda: Answer.not_yet(str(min(next(counter), 20)))
    async with AsyncExitStack() as stack:
        started(stack, run.trigger())
        await until(lambda: records and records[-1]["answer"] == "20")
        await until(lambda: answers(logs)[-1] == "Not yet: 20.")
    assert len(records) < 20


@pytest.mark.exhaustive
@pytest.mark.parametrize("change", [Answer.not_yet("half"), PassingFault("down")])
async def test_ten_thousand_changes_at_once_delay_no_event(change, monkeypatch, logs):
    """Hardly a line gets a turn, and the first record never ends. The event comes all the same."""
    monkeypatch.setattr(reports, "LINES_PER_SECOND", 1e-9)
    recording, release = [], threading.Event()
    monkeypatch.setattr(xcoms, "write", lambda *args: recording.append(args) or release.wait())
    run = await deferred()
    kind, arguments = type(run.trigger()), run.triggers[-1][1]
    async with AsyncExitStack() as stack:
        stack.callback(release.set)
        arguments |= {"poke_interval": 0.3}
        others = [started(stack, kind(**arguments)) for _ in range(9_999)]
        event = started(stack, kind(**arguments | {"condition": arguments["condition"] | {"name": "b"}}))
        ANSWERS["*"] = change
        await until(lambda: recording and len(asyncio.all_tasks()) > 25_000, timeout=100)
        ANSWERS["b"] = Answer.found("it")
        assert (await event).payload["status"] == "found"
        assert (len(recording), any(each.done() for each in others)) == (1, False)


@pytest.mark.parametrize(("answer", "written"), [("a runs; b runs", []), ("a runs", ["a runs"])])
async def test_a_triggerer_that_takes_over_writes_only_what_has_changed(answer, written, records, wall_clock):
    ANSWERS["*"] = Answer.not_yet("a runs; b runs")
    run = await deferred()
    wall_clock.advance(600)
    ANSWERS["*"] = Answer.not_yet(answer)
    async with AsyncExitStack() as stack:
        started(stack, run.trigger())
        await checks(20)
        await until(lambda: len(records) >= len(written))
    assert [each["answer"] for each in records] == written


def test_what_is_too_secret_to_store_is_not_in_the_description():
    given = {"url": "postgresql://u:pw@h/db", "cookie": "c", "params": [["sig", "s"]], "rows": 3}
    assert CheckSensor(task_id="t", check=print, check_kwargs=given).describe() == (
        "the check print with {'url': '***', 'cookie': '***', 'params': ['***'], 'rows': 3}"
    )
