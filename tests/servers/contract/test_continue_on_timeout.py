"""A timeout that ends as a success, with what has come."""

import os
from datetime import UTC, datetime, timedelta

import pytest
from airflow.decorators import task

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider.sensors import ExternalTaskSensor, FileSensor, deferrable
from airflow_deferral_provider.testing import FakeClock, FakeDag, SensorRun, run_sensor
from tests import backends
from tests.official import official, unedited
from tests.support import make, on

GOING_ON = {"continue_on_timeout": True, "timeout": 600, "poke_interval": 300}
LISTS = [backends.S3, backends.File, backends.ObjectStorage]
OTHERS = [backends.PostgresAudit, backends.SqliteSql, backends.Redis, backends.Http, backends.Check]


def goes_on(sensor, **options):
    run = run_sensor(sensor, clock=FakeClock(), **options)
    assert (run.state, run.xcoms.get("timed_out")) == ("success", True), run.error
    return run.value


@on(*LISTS, *OTHERS, backends.Clock)
def test_with_nothing_there_it_returns_nothing_in_its_usual_form(backend, mode, logs):
    assert goes_on(backend.sensor(**GOING_ON, **mode)) == ([] if type(backend) in LISTS else None)
    assert logs.warnings[-1].startswith("Timed out after 600 s of waiting for ")
    assert logs.warnings[-1].endswith(". Going on with what has come.")


@on(backends.File)
def test_a_wait_that_ends_in_time_says_that_it_has_not_timed_out(backend, mode):
    run = run_sensor(backend.sensor(continue_on_timeout=True, **mode), on_wait=backend.arrive)
    backend.check(run.value)
    assert run.xcoms["timed_out"] is False


@on(backends.Redis)
@pytest.mark.parametrize("flags", [{}, {"silent_fail": True}])
def test_it_never_hides_an_outage(backend, mode, flags):
    sensor = backend.sensor(**GOING_ON, **mode, **flags)
    run = run_sensor(sensor, clock=FakeClock(), on_wait=lambda: backend.proxy.fail("refuse"))
    assert (run.state, "timed_out" in run.xcoms) == ("failed", False)


@on(backends.S3)
@pytest.mark.parametrize(
    ("arguments", "expected", "missing"),
    [
        ({"bucket_key": ["a", "gone", "in/big"]}, ["a", "in/big"], "no match for s3://"),
        ({"bucket_key": ["gone", "a", "lost"]}, ["a"], "/gone; no match for s3://"),
        ({"bucket_key": "in/*", "wildcard_match": True, "min_count": 3}, ["in/big", "in/small"], "2 of 3"),
        ({"bucket_key": ["in/small", "in/big"], "min_size": 2}, ["in/big"], "too small"),
        (
            {"bucket_key": ["in/small", "gone", "in/big"], "check_fn": lambda files: files[0]["Size"] > 1},
            ["in/big"],
            "/gone",
        ),
        ({"bucket_key": "in/small", "check_fn": lambda files: False}, [], "turned down"),
    ],
)
def test_it_returns_the_objects_that_count(backend, mode, arguments, expected, missing, logs):
    for key, body in {"a": b"1", "in/small": b"1", "in/big": b"123"}.items():
        backend.put(key, body)
    objects = goes_on(backend.sensor(**GOING_ON, **mode, **arguments))
    assert [(each["key"], each["bucket"]) for each in objects] == [(key, backend.name) for key in expected]
    assert missing in logs.warnings[-1]


@on(backends.File)
def test_a_file_that_has_changed_within_the_quiet_period_has_not_come(backend):
    for name in ("old.csv", "growing.csv"):
        backend.put(name)
    os.utime(backend.folder / "old.csv", (0, 0))
    sensor = backend.sensor(**GOING_ON, filepath="*.csv", quiet_period=3600)
    assert goes_on(sensor) == [str(backend.folder / "old.csv")]


@on(backends.File)
def test_what_a_subclass_has_turned_down_has_not_come(backend):
    class Choosy(FileSensor):
        def poke(self, context):
            return super().poke(context) and False

    backend.arrive()
    for count in (1, 2):
        assert goes_on(make(Choosy, **backend.arguments, **GOING_ON, min_count=count)) == []


@on(backends.File)
def test_in_a_backfill_the_files_times_say_whether_they_are_quiet(backend):
    sensor = backend.sensor(timeout_at="2020-01-01 06:00", quiet_period=300)
    backend.arrive()
    assert type(run_sensor(sensor).error) is sdk.AirflowSensorTimeout
    os.utime(backend.folder / "data.csv", (0, 0))
    backend.check(run_sensor(sensor).value)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, {"first": "success"}),
        (
            {"external_task_ids": ["a", "b"]},
            {"first": {"a": "success", "b": "success"}, "second": {"a": "success"}},
        ),
        ({"external_task_group_id": "checks"}, {}),
    ],
)
def test_it_returns_the_upstream_runs_that_did_finish(mode, arguments, expected):
    ingest, noon = FakeDag("ingest"), datetime(2026, 2, 14, 12, tzinfo=UTC)
    dates = [noon + timedelta(hours=n) for n in range(3)]
    ingest.set_run(dates[0], "success", tasks={"a": "success", "b": "success"}, run_id="first")
    ingest.set_run(
        dates[1], "running", tasks={"a": "success", "b": "running", "checks.c": None}, run_id="second"
    )
    given = {"external_dag_id": "ingest", "execution_date_fn": lambda date: dates, **arguments}
    assert goes_on(make(ExternalTaskSensor, **given, **GOING_ON, **mode), upstream=ingest) == expected


def function_sensor(function, **arguments):
    with sdk.DAG("d", schedule=None):
        return task.deferrable_sensor(function, task_id="wait", **GOING_ON, **arguments)().operator


def test_a_function_gives_what_its_last_poke_had():
    assert goes_on(function_sensor(lambda: False)) is None
    assert goes_on(function_sensor(lambda: sdk.PokeReturnValue(False, ["acme"]))) == ["acme"]


def test_an_error_that_silent_fail_has_hidden_is_no_absence():
    run = run_sensor(function_sensor(lambda: 1 / 0, silent_fail=True), clock=FakeClock())
    assert type(run.error) is sdk.AirflowSensorTimeout


@on(backends.Http)
@pytest.mark.parametrize(("status", "state"), [(404, "success"), (503, "failed")])
def test_a_wrapped_official_sensor_goes_on_only_if_its_source_has_answered(backend, status, state):
    sensor = unedited(deferrable(official("HttpSensor")), **backend.arguments, **GOING_ON)
    run = SensorRun(sensor, clock=FakeClock()).start()
    backend.server.reply("/ready", status)
    assert (run.finish().state, run.value) == (state, None)


@on(backends.Http)
def test_it_is_refused_with_soft_fail_and_on_a_job(backend):
    with pytest.raises(ValueError, match="soft_fail has it skipped"):
        backend.sensor(continue_on_timeout=True, soft_fail=True)
    with pytest.raises(ValueError, match="cannot be used with a job"):
        backends.job(backend, continue_on_timeout=True)
