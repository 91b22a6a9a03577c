"""
docs/reference/contract.md, row by row.

A row that a backend can get wrong runs on every backend, and in every mode if the mode can matter. A source
never sees a timeout or a flag, so the rules about those run on one backend of each kind.
"""

import json
import time
from datetime import timedelta

import pytest

from airflow_deferral_provider._airflow.sdk import AirflowSensorTimeout, AirflowTaskTimeout
from airflow_deferral_provider._contract.trigger import interval
from airflow_deferral_provider.sources import LastingFault
from airflow_deferral_provider.testing import FakeClock, SensorRun, run_sensor
from tests import backends
from tests.backends import ALL, EACH_KIND, ON_A_SERVER, WITH_A_CONNECTION
from tests.support import defer, fails, on, succeeds, until, watch

BREAKABLE = [backend for backend in ALL if backend.broken]
BREAKABLE_KINDS = [backends.SqliteSql, *(backend for backend in EACH_KIND if backend.broken)]
WITH_A_TEXT = [backend for backend in ALL if backend not in (backends.Check, backends.Custom)]


@on(*ALL)
def test_what_already_holds_succeeds_without_waiting(backend, mode):
    backend.arrive()
    run = SensorRun(backend.sensor(**mode, timeout=7200)).start()
    assert run.state == "success", run.error
    backend.check(run.value)


@on(*ALL)
def test_what_comes_to_hold_succeeds_with_one_line_at_each_end(backend, mode, logs):
    run = run_sensor(backend.sensor(**mode), on_wait=backend.arrive)
    assert run.state == "success", run.error
    backend.check(run.value)
    assert run.worker_runs == (1 if mode.get("mode") == "poke" else 2)
    lines = [line for line in logs.at() if not line.startswith("Not yet: ")]
    assert len(lines) == (3 if mode.get("mode") == "reschedule" else 2) + backend.own_lines, lines
    assert logs.warnings == []


@on(*WITH_A_CONNECTION)
def test_what_the_trigger_saw_counts_however_often_it_is_delivered(backend):
    run = defer(backend.sensor())
    backend.arrive()
    event = run.run_trigger()
    backend.remove()
    for _ in range(2):
        assert run.resume(event).state == "success"
        if event["complete"]:  # a job's event holds no body
            backend.check(run.value)
    assert event["complete"] is not isinstance(backend, backends.CopiedJob)


@on(*(backend for backend in EACH_KIND if "reschedule" in backend.modes))
@pytest.mark.parametrize("default", [True, False])
def test_default_deferrable_decides_and_mode_is_then_ignored(backend, configure, default):
    configure("operators", default_deferrable=default)
    run = SensorRun(backend.sensor(mode="reschedule")).start()
    assert run.state == ("deferred" if default else "up_for_reschedule")
    assert backend.sensor(deferrable=not default).deferrable is not default


@on(*ALL)
def test_what_never_comes_times_out_and_says_what_it_was(backend, mode):
    sensor = backend.sensor(**mode, timeout=60, poke_interval=60)
    error = run_sensor(sensor, clock=FakeClock()).error
    assert isinstance(error, AirflowSensorTimeout), repr(error)
    assert f"after 60 s of waiting for {backend.awaited(sensor)}" in str(error)


@on(*EACH_KIND)
@pytest.mark.parametrize("flag", ["soft_fail", "never_fail"])
def test_timeout_is_not_retried_and_only_soft_fail_skips_it(backend, mode, flag):
    sensor = backend.sensor(**mode, timeout=0.2, **{flag: True})
    run = run_sensor(sensor)
    assert run.state == ("skipped" if flag == "soft_fail" else "failed")
    assert isinstance(run.error, AirflowSensorTimeout) is (flag == "never_fail")
    assert f" s of waiting for {backend.awaited(sensor)}" in str(run.error)


@on(backends.File, backends.CopiedJob, backends.Redis)
def test_there_is_a_last_check_at_the_deadline(backend, mode, wall_clock):
    def arrive_just_in_time():
        backend.arrive()
        wall_clock.advance(100)

    backend.check(
        succeeds(backend.sensor(**mode, poke_interval=3600, timeout=100), on_wait=arrive_just_in_time)
    )


@on(*ALL)
def test_deadline_and_condition_stay_those_of_the_first_run(backend, wall_clock):
    first, template = backend.arguments[backend.subject], "{{ it }}"
    if isinstance(first, dict):
        first, template = first["path"], {"path": template}
    run = defer(backend.sensor(**{backend.subject: template}, timeout=1000), context={"it": str(first)})
    run.context["it"] = "something_else"
    wall_clock.advance(600)
    assert run.resume_without_event().state == "deferred"
    before, after = (arguments["condition"] for _, arguments in run.triggers)
    assert after == before
    wall_clock.advance(400)
    assert isinstance(run.resume_without_event().error, AirflowSensorTimeout)


@on(*ON_A_SERVER)
def test_a_passing_fault_is_waited_out_with_one_warning(backend, mode, logs):
    def recover():
        backend.proxy.fail(None)
        backend.arrive()

    backend.proxy.fail("refuse")
    backend.check(succeeds(backend.sensor(**mode), on_wait=recover))
    assert len(logs.warnings) == 1
    if mode.get("mode") != "reschedule":  # which has no memory
        assert sum("answers again" in line for line in logs.at()) == 1


@on(*ON_A_SERVER)
async def test_an_outage_in_the_triggerer_wakes_no_worker(backend, logs):
    run = defer(backend.sensor())
    with backend.proxy.failing("refuse"):
        event = watch(run)
        await until(lambda: logs.warnings)
        attempts = backend.proxy.connections
        await until(lambda: backend.proxy.connections > attempts)
    backend.arrive()
    backend.check(run.resume(await event).value)
    assert len(logs.warnings) == 1
    assert sum("answers again" in line for line in logs.at()) == 1


@on(*ON_A_SERVER)
def test_an_outage_that_lasts_to_the_deadline_fails_despite_soft_fail(backend, mode):
    backend.proxy.fail("refuse")
    sensor = backend.sensor(**mode, timeout=60, poke_interval=60, soft_fail=True)
    assert "Last error: " in fails(sensor, clock=FakeClock())


@on(backends.Redis, backends.CopiedJob)
@pytest.mark.parametrize("deferrable", [False, True])
def test_an_outage_fails_after_max_outage(backend, deferrable, configure):
    configure(max_outage=0.5)
    sensor = backend.sensor(deferrable=deferrable, timeout=3600)
    assert "Last error: " in fails(sensor, on_wait=lambda: backend.proxy.fail("refuse"))


@on(*BREAKABLE)
def test_a_lasting_fault_fails_at_once_despite_soft_fail(backend, mode):
    arguments, culprit = backend.broken
    assert culprit in fails(backend.sensor(**mode, **arguments, soft_fail=True), on_wait=pytest.fail)


@on(*WITH_A_CONNECTION)
def test_a_missing_connection_fails_at_once(backend, mode, no_metadata_database):
    sensor = backend.sensor(**mode, **{backend.conn_argument: "nowhere"}, soft_fail=True)
    assert "'nowhere' is not defined" in fails(sensor, on_wait=pytest.fail)


@on(backends.Minio, backends.PostgresAudit, backends.PostgresSql, backends.Redis)
def test_bad_credentials_fail_at_once_and_show_nothing_of_the_connection(backend, mode):
    backend.redefine(password="the-wrong-password")
    message = fails(backend.sensor(**mode, soft_fail=True), on_wait=pytest.fail)
    assert "password" in message or "credentials" in message
    assert "the-wrong-password" not in message
    assert "127.0.0.1" not in message


@on(*WITH_A_TEXT)
def test_an_argument_that_renders_to_nothing_fails_at_once(backend, mode):
    sensor = backend.sensor(**mode, **{backend.subject: "{{ it }}"}, soft_fail=True)
    for rendered in ("", " ", None):
        message = fails(sensor, context={"it": rendered}, on_wait=pytest.fail)
        assert f"{backend.subject} needs a value" in message


@on(backends.PostgresAudit, backends.PostgresSql, backends.SqliteAudit, backends.SqliteSql)
def test_a_lasting_fault_during_the_wait_fails_it(backend, mode):
    message = fails(backend.sensor(**mode), on_wait=lambda: backend.execute(f"DROP TABLE {backend.name}"))
    assert "does not exist" in message or "no such table" in message


@on(backends.PostgresAudit, backends.SqliteAudit)
def test_failed_work_fails_the_task_despite_soft_fail(backend, mode):
    sensor = backend.sensor(**mode, soft_fail=True)
    assert "status is 'failed'" in fails(sensor, on_wait=lambda: backend.insert("failed"))


@on(*BREAKABLE_KINDS)
def test_never_fail_skips_a_failure(backend, mode):
    assert run_sensor(backend.sensor(**mode, **backend.broken[0], never_fail=True)).state == "skipped"


@on(*BREAKABLE_KINDS)
def test_silent_fail_waits_a_fault_out_and_soft_fail_does_not_hide_it(backend, mode, logs):
    arguments, culprit = backend.broken
    sensor = backend.sensor(**mode, **arguments, silent_fail=True, soft_fail=True)
    sensor.timeout, sensor.poke_interval = 60, 20
    run = run_sensor(sensor, clock=FakeClock())
    assert isinstance(run.error, AirflowSensorTimeout)
    assert culprit in str(run.error)
    assert logs.at("ERROR")
    assert len(run.triggers) <= 1


@on(backends.PostgresAudit, backends.PostgresSql)
def test_silent_fail_succeeds_once_the_fault_is_mended(backend, mode):
    backend.arrive()
    backend.execute(f"ALTER TABLE {backend.name} RENAME TO {backend.name}_away")
    mend = f"ALTER TABLE {backend.name}_away RENAME TO {backend.name}"
    backend.check(succeeds(backend.sensor(**mode, silent_fail=True), on_wait=lambda: backend.execute(mend)))


@on(*EACH_KIND)
def test_execution_timeout_ends_a_deferred_wait(backend):
    run = run_sensor(
        backend.sensor(deferrable=True, soft_fail=True, execution_timeout=timedelta(seconds=0.5))
    )
    assert isinstance(run.error, AirflowTaskTimeout)


@on(backends.File)
def test_exponential_backoff_doubles_up_to_max_wait_on_worker_and_triggerer(backend, wall_clock):
    arguments = {"poke_interval": 10, "exponential_backoff": True, "max_wait": 60, "timeout": 3600}
    trigger = defer(backend.sensor(**arguments)).trigger()
    run = SensorRun(backend.sensor(**arguments, mode="reschedule"))
    for expected in (10, 20, 40, 60, 60):
        assert interval(trigger.plan, time.time()) == expected
        pause = run.start().pause.reschedule_date.timestamp() - time.time()
        assert round(pause / 10) * 10 == expected
        wall_clock.advance(expected)


@on(backends.File)
def test_the_event_is_held_until_min_deferral_has_passed(backend):
    began = time.time()
    run = defer(backend.sensor(), min_deferral=1.5)
    backend.arrive()
    assert run.run_trigger()["status"] == "found"
    assert time.time() >= began + 1.5


@on(*ON_A_SERVER)
def test_nothing_stored_or_logged_comes_from_the_connection(backend, logs, quick_rechecks):
    run = defer(backend.sensor())
    with backend.proxy.failing("refuse"):
        run.resume(run.run_trigger())
    backend.arrive()
    assert run.finish().state == "success"
    assert run.events[0]["error"]
    everything = json.dumps([run.triggers, run.events, run.xcoms, logs.at()])
    assert backend.connection["password"] not in everything
    assert "127.0.0.1" not in everything


@on(backends.File)
def test_a_reschedule_is_never_shorter_than_min_deferral(backend):
    run = SensorRun(backend.sensor(mode="reschedule", timeout=10), min_deferral=100).start()
    assert run.pause.reschedule_date.timestamp() > time.time() + 50


@on(*ON_A_SERVER)
def test_a_silent_server_does_not_hold_the_worker(backend, configure, logs):
    configure(request_timeout=0.3)
    backend.proxy.fail("hang")
    defer(backend.sensor())
    assert "request_timeout" in logs.warnings[0]


@on(backends.PostgresSql)
def test_a_sensors_own_request_timeout_holds_on_workers_and_in_the_triggerer(backend, mode, configure, logs):
    configure(request_timeout=0.1)
    slow = {"sql": f"SELECT n FROM pg_sleep(0.3) LEFT JOIN {backend.name} ON true", "parameters": None}
    assert "within 0.1 s" in fails(backend.sensor(**slow, timeout=0))
    run = run_sensor(
        backend.sensor(**mode, **slow, request_timeout=timedelta(minutes=5)), on_wait=backend.arrive
    )
    assert (run.value, [event["status"] for event in run.events]) == (7, ["found"] * ("deferrable" in mode))
    assert len(logs.warnings) == 1


@on(*ALL)
def test_every_sensor_takes_request_timeout(backend):
    assert defer(backend.sensor(request_timeout=300)).triggers[0][1]["request_timeout"] == 300
    with pytest.raises(LastingFault, match="request_timeout must be a positive"):
        backend.sensor(request_timeout="5m")


@on(backends.Http)
def test_a_retry_after_that_outlasts_max_outage_is_sat_out_in_every_mode(backend, mode):
    backend.server.reply("/ready", 503, headers={"Retry-After": "3000"})
    began = (clock := FakeClock()).time()
    backend.check(succeeds(backend.sensor(**mode, timeout=7200), clock=clock, on_wait=backend.arrive))
    assert clock.time() - began == pytest.approx(3000)
