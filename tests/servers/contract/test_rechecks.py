"""The worker has the last word: users' callables, and triggers that cannot do the job."""

import asyncio
import json
import time

import pytest

from airflow_deferral_provider import triggers
from airflow_deferral_provider._airflow.sdk import AirflowSensorTimeout, PokeReturnValue
from airflow_deferral_provider.sensors import FileSensor, S3KeySensor, SqlSensor
from airflow_deferral_provider.testing import FakeClock, SensorRun, run_sensor
from tests import backends
from tests.backends import EACH_KIND, WITH_A_CONNECTION
from tests.support import answered, defer, fails, first_event, make, on, succeeds, until, watch


def seconds_to_recheck(run):
    arguments = run.triggers[-1][1]
    moment = arguments["moment"].timestamp() if "moment" in arguments else arguments["recheck_at"]
    return pytest.approx(moment - time.time(), abs=10)


def uses_our_trigger(run):
    return run.triggers[-1][0].startswith("airflow_deferral_provider.")


@on(*WITH_A_CONNECTION)
def test_a_trigger_without_the_connection_hands_over_to_workers_and_takes_over_again(
    backend, monkeypatch, logs, no_metadata_database, wall_clock
):
    run = defer(backend.sensor(timeout=1800))
    with monkeypatch.context() as triggerer:
        triggerer.delenv(f"AIRFLOW_CONN_CONN_{backend.name.upper()}")
        event = run.run_trigger()
    assert run.resume(event).state == "deferred"
    assert seconds_to_recheck(run) == 60
    [warning] = logs.warnings
    assert "isn't defined" in warning
    assert "has the worker's credentials" in warning

    async def answer_and_wait_for_the_recheck():
        event = watch(run)
        await until(answered)
        wall_clock.advance(60)
        return await event

    assert run.resume(asyncio.run(answer_and_wait_for_the_recheck())).state == "deferred"
    assert seconds_to_recheck(run) == 1740


@on(backends.Redis, backends.CopiedJob)
def test_a_task_succeeds_though_its_trigger_never_gets_an_answer(backend, quick_rechecks, logs):
    run = defer(backend.sensor())
    for _ in range(3):
        with backend.proxy.failing("refuse"):
            event = run.run_trigger()
        assert run.resume(event).state == "deferred"
    backend.arrive()
    with backend.proxy.failing("refuse"):
        event = run.run_trigger()
    backend.check(run.resume(event).value)
    assert sum("whether it can reach the source" in warning for warning in logs.warnings) == 1


@on(*EACH_KIND)
@pytest.mark.parametrize("error", ["Trigger timeout", "Trigger/execution timeout", "Trigger failure"])
def test_data_that_arrived_counts_when_no_trigger_reports(backend, error):
    run = defer(backend.sensor(soft_fail=True))
    backend.arrive()
    backend.check(run.resume_without_event(error).value)


@on(backends.File)
def test_a_timeout_says_that_no_triggerer_reported(backend, wall_clock):
    run = defer(backend.sensor(timeout=1000))
    assert 1000 < run.pause.timeout.total_seconds() < 1020
    wall_clock.advance(1020)
    assert isinstance(run.resume_without_event().error, AirflowSensorTimeout)
    assert "No triggerer reported" in str(run.error)


@on(backends.Clock)
def test_a_worker_looks_just_after_the_target_time(backend):
    assert 3590 < defer(backend.sensor()).pause.timeout.total_seconds() < 3620


@on(backends.File)
def test_recheck_interval_wakes_a_worker(backend, configure):
    configure(recheck_interval=500)
    assert seconds_to_recheck(defer(backend.sensor(timeout=3600))) == 500


@on(backends.File)
def test_a_trigger_that_cannot_load_does_not_wake_the_task_without_end(backend, wall_clock):
    run = defer(backend.sensor(timeout=3600))
    run.resume_without_event("Trigger failure")
    assert not uses_our_trigger(run)
    assert seconds_to_recheck(run) == 60
    wall_clock.advance(700)
    assert uses_our_trigger(run.resume(None))


@on(backends.S3)
def test_a_rejected_match_wakes_a_worker_only_when_it_changes(backend):
    seen = []
    backend.arrive()
    sensor = backend.sensor(check_fn=lambda files: seen.append(files) or files[0]["Size"] > 3, timeout=3600)
    run = defer(sensor)
    assert seconds_to_recheck(run) == 300

    async def grow_after_some_checks():
        event, before = watch(run), backend.proxy.requests
        await until(lambda: backend.proxy.requests > before + 3)
        assert not event.done()
        backend.put("in/data.csv", b"1,2,3")
        return await event

    assert run.resume(asyncio.run(grow_after_some_checks())).state == "success"
    assert seen == [[{"Key": "in/data.csv", "Size": size}] for size in (3, 5)]


@on(backends.SqliteSql)
def test_a_value_that_keeps_changing_wakes_a_worker_once_per_poke_interval(backend):
    sensor = backend.sensor(sql="SELECT random()", parameters=None, success=lambda _: False, poke_interval=40)
    assert defer(sensor).triggers[0][1]["not_before"] - time.time() == pytest.approx(40, abs=10)


@on(backends.SqliteSql)
def test_a_callable_that_depends_on_the_time_is_asked_again(backend, quick_rechecks):
    verdicts = iter([False, False, True])
    sensor = backend.sensor(
        sql="SELECT 0", parameters=None, success=lambda _: next(verdicts), deferrable=True
    )
    assert succeeds(sensor) == 0


@on(backends.SqliteSql)
@pytest.mark.parametrize("name", ["success", "failure", "selector"])
def test_soft_fail_does_not_hide_a_callable_that_crashes(backend, mode, name):
    sensor = backend.sensor(**mode, **{name: lambda _: 1 / 0}, soft_fail=True)
    assert "division by zero" in fails(sensor, on_wait=backend.arrive)


@on(backends.File)
def test_a_subclass_that_overrides_poke_needs_no_more_workers(backend, mode, logs):
    class Picky(FileSensor):
        def poke(self, context):
            return PokeReturnValue(True, "mine") if super().poke(context) else False

    run = run_sensor(make(Picky, **backend.arguments, **mode), on_wait=backend.arrive)
    assert (run.value, logs.warnings) == ("mine", [])
    assert run.worker_runs <= 2


@on(backends.SqliteSql)
@pytest.mark.parametrize("conn_id", ["unused", None])
def test_a_subclass_may_bring_its_own_sql_hook(backend, mode, conn_id, quick_rechecks, no_metadata_database):
    from airflow.providers.sqlite.hooks.sqlite import SqliteHook

    class Elsewhere(SqlSensor):
        def _get_hook(self):
            return SqliteHook(sqlite_conn_id=backend.arguments["conn_id"])

    sensor = make(Elsewhere, **backend.arguments | {"conn_id": conn_id}, **mode)
    assert succeeds(sensor, on_wait=backend.arrive) == 7


@on(backends.S3)
def test_a_subclass_may_bring_its_own_s3_hook(backend, mode, quick_rechecks, no_metadata_database):
    from airflow.providers.amazon.aws.hooks.s3 import S3Hook

    class Elsewhere(S3KeySensor):
        @property
        def hook(self):
            return S3Hook(aws_conn_id=backend.arguments["aws_conn_id"])

    sensor = make(Elsewhere, **backend.arguments | {"aws_conn_id": "unused"}, **mode)
    backend.check(succeeds(sensor, on_wait=backend.arrive))


@on(backends.SqliteSql)
def test_a_condition_with_a_secret_is_never_stored(backend, quick_rechecks, logs):
    sql = f"SELECT n FROM {backend.name} WHERE :api_key > ''"
    sensor = backend.sensor(sql=sql, parameters={"api_key": "tell-nobody"}, deferrable=True)
    run = run_sensor(sensor, on_wait=backend.arrive)
    assert run.value == 7
    assert "tell-nobody" not in json.dumps([run.triggers, run.xcoms, logs.at()], default=str)
    assert "'parameters' holds a secret" in logs.warnings[0]


@on(backends.SqliteAudit)
def test_a_secret_in_what_was_found_reaches_the_task_but_not_the_event(backend):
    backend.execute(f"ALTER TABLE {backend.name} ADD api_key DEFAULT 'tell-nobody'")
    insert = f"INSERT INTO {backend.name} (job, day, status) VALUES ('orders', '2024-01-31', 'success')"
    run = run_sensor(backend.sensor(deferrable=True), on_wait=lambda: backend.execute(insert))
    assert run.value["api_key"] == "tell-nobody"
    assert "tell-nobody" not in json.dumps(run.events)


@on(backends.Redis)
def test_a_value_too_large_for_an_event_is_read_again_and_its_loss_is_announced(backend, logs):
    run = defer(backend.sensor())
    backend.client.set(backend.name, "x" * 100_000)
    event = run.run_trigger()
    assert len(json.dumps(event)) < 1000
    assert run.resume(event).value["value"] == "x" * 100_000
    backend.remove()
    assert run.resume(event).value == {"key": backend.name, "value": None}
    assert "only the part" in logs.warnings[0]


async def test_a_trigger_that_crashes_asks_for_a_worker():
    event = await first_event(triggers.SourceTrigger(source_path="no_such_module:Source", condition={}))
    assert event["status"] == "recheck"
    assert "no_such_module" in event["error"]


@on(backends.File)
def test_without_a_live_triggerer_workers_poke_every_minute_until_one_reports(backend, logs):
    run = SensorRun(backend.sensor(deferrable=True, timeout=1800))
    run.triggerer_alive = False
    for step in (run.start, run.resume_without_event):
        assert step().pause.timeout.total_seconds() == pytest.approx(70, abs=5)
    [warning] = logs.warnings
    assert "No triggerer had a recent heartbeat when this task deferred" in warning
    assert "airflow triggerer" in warning
    run.triggerer_alive = True
    run.resume({"version": 1, "status": "recheck", "error": None, "outage_since": None})
    assert seconds_to_recheck(run) == 1800


@on(backends.S3)
@pytest.mark.parametrize("event", [{"status": "success"}, {"status": "error", "message": "gone"}, True])
def test_a_task_that_an_official_trigger_held_resumes_after_the_import_has_changed(backend, event):
    run = defer(backend.sensor())
    run.xcoms.clear()
    assert run.resume(event).state == "deferred"
    backend.arrive()
    backend.check(run.resume(event).value)


@on(backends.Redis)
def test_a_fault_while_reading_a_large_value_again_is_waited_out(backend):
    run = defer(backend.sensor(timeout=3600), clock=FakeClock())
    backend.client.set(backend.name, "x" * 100_000)
    event = run.run_trigger()
    with backend.proxy.failing("refuse"):
        assert run.resume(event).state == "deferred"
    assert run.finish().value["value"] == "x" * 100_000


@on(backends.Redis)
def test_a_large_value_that_goes_during_such_an_outage_still_counts(backend, logs):
    run = defer(backend.sensor(timeout=3600), clock=FakeClock())
    backend.client.set(backend.name, "x" * 100_000)
    event = run.run_trigger()
    with backend.proxy.failing("refuse"):
        assert run.resume(event).state == "deferred"
    backend.remove()
    assert run.finish().value == {"key": backend.name, "value": None}
    assert "only the part" in logs.warnings[-1]


@on(backends.Http)
def test_a_triggerer_that_finds_what_the_worker_does_not_is_warned_of_and_paced(backend, logs):
    sensor = backend.sensor(response_check=bool, poke_interval=3600, timeout=4 * 3600)
    run = defer(sensor, clock=FakeClock(), min_deferral=8)
    while run.waiting:
        backend.arrive()
        event = run.run_trigger()
        backend.remove()
        run.resume(event)
    assert run.worker_runs == 6
    [warning] = logs.warnings
    assert "found what this worker does not" in warning


@on(backends.PostgresSql)
def test_an_outage_on_workers_alone_is_paced_and_ends_at_max_outage(backend, configure, wall_clock):
    configure(max_outage=120)
    run = defer(backend.sensor(success=bool, poke_interval=60, timeout=3600))
    backend.arrive()
    event = run.run_trigger()
    backend.proxy.fail("refuse")
    for _ in range(2):
        assert run.resume(event).triggers[-1][1]["not_before"] > time.time() + 50
        wall_clock.advance(60)
    assert "gives no answer" in str(run.resume(event).error)


@on(backends.File)
def test_an_event_of_a_later_format_is_a_recheck(backend):
    assert defer(backend.sensor()).resume({"version": 2, "status": "found"}).state == "deferred"
