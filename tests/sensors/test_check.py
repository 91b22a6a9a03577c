"""CheckSensor, and what the testing harness reports."""

import asyncio
import functools
import os
import time
from datetime import date

import pytest

from airflow_deferral_provider.sensors import CheckSensor
from airflow_deferral_provider.testing import SensorRun, run_sensor
from airflow_deferral_provider.triggers import CheckTrigger
from tests import backends, checks
from tests.support import defer, fails, first_event, make, on, succeeds


@on(backends.Check)
def test_an_async_check(backend, mode):
    assert succeeds(backend.sensor(**mode, check=checks.size_of_async), on_wait=backend.arrive) == 3


def test_arguments_are_rendered_and_keep_their_types():
    sensor = make(
        CheckSensor, check=checks.echo, check_kwargs={"a": "{{ ds }}", "b": date.today(), "c": (1,)}
    )
    assert succeeds(sensor, context={"ds": "x"}) == {"a": "str", "b": "date", "c": "tuple"}


def test_any_function_will_do(tmp_path, mode):
    marker = tmp_path / "marker"
    for check in (lambda: marker.exists(), functools.partial(os.path.exists, marker), marker.exists):
        assert succeeds(make(CheckSensor, check=check, **mode), on_wait=marker.touch) is True
        marker.unlink()
    with pytest.raises(ValueError, match="check must be a function"):
        make(CheckSensor, check="text")


def test_a_check_that_hangs_meets_the_time_limit(tmp_path, configure):
    configure(request_timeout=0.2)
    os.mkfifo(pipe := tmp_path / "pipe")
    assert "request_timeout" in fails(
        make(CheckSensor, check=checks.read, check_kwargs={"path": str(pipe)}, timeout=0)
    )
    pipe.write_text("")  # lets the thread go


def test_a_check_may_skip_its_task_but_not_stop_the_process():
    assert run_sensor(make(CheckSensor, check=checks.skip)).state == "skipped"
    assert "SystemExit" in fails(make(CheckSensor, check=checks.leave))


def test_a_check_that_finds_no_next_item_fails_at_once():
    assert "StopIteration" in fails(make(CheckSensor, check=lambda: next(iter([]))))


@on(backends.Check)
def test_a_check_that_0_1_0_stored_goes_over_to_a_helper(backend):
    run = defer(backend.sensor())
    event = asyncio.run(
        first_event(CheckTrigger(condition={"options": {"check": "gone:since"}, "kwargs": {}}))
    )
    assert run.resume(event).state == "deferred"
    backend.arrive()
    assert run.finish().value == 3


@on(backends.Custom)
def test_the_harness_reports_a_source_that_blocks_the_loop(backend, monkeypatch):
    monkeypatch.setattr(checks.QueueSource, "batch_key", lambda *_: time.sleep(0.3))
    with pytest.raises(AssertionError, match="blocked its event loop"):
        run_sensor(backend.sensor(deferrable=True), on_wait=backend.arrive, max_block=0.2)


@on(backends.Custom)
def test_the_harness_reports_a_condition_that_does_not_round_trip(backend):
    class Careless(checks.QueueSensor):
        def condition(self):
            return {**super().condition(), "shards": (1, 2)}

    with pytest.raises(AssertionError, match=r"would not come back from JSON.*'shards'"):
        SensorRun(make(Careless, **backend.arguments, deferrable=True)).start()
