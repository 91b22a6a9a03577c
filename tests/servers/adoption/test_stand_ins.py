"""What an official sensor gains when one of our sources watches for it."""

import inspect
import itertools
import sys
from datetime import UTC, datetime, time
from pathlib import Path

import pytest
from aiohttp import web
from airflow import settings

from airflow_deferral_provider._adoption.classifier import classify
from airflow_deferral_provider._airflow.sdk import DAG, AirflowSensorTimeout
from airflow_deferral_provider._triggerer.scheduler import Scheduler
from airflow_deferral_provider.sensors import deferrable
from airflow_deferral_provider.testing import FakeClock, SensorRun, run_sensor
from tests import backends
from tests.official import ALL_OF_THEM, OFFICIAL, TIMEOUT, adopted, official, triggers_of, unedited
from tests.support import answered, defer, on, until, watch

pytestmark = pytest.mark.slow

ON_A_SERVER = [backends.Minio, backends.PostgresSql, backends.Redis, backends.Http]
POLLED = [*ON_A_SERVER, backends.File]
#: How the test harness stands for a helper.
IN_A_HELPER = "SourceTrigger"


@pytest.fixture(autouse=True)
def adopting(configure):
    configure(adopt_sensors=ALL_OF_THEM)


def sensor_on(backend, kind=None, **arguments):
    given = {name: value for name, value in backend.arguments.items() if name != "read_value"}
    return adopted(unedited(kind or backend.sensor_class.__name__, **given | arguments))


def our_trigger(backend):
    return backend.sensor_class.__name__.replace("Sensor", "Trigger")


@on(*POLLED, backends.Clock)
@pytest.mark.parametrize("mode", ["poke", "reschedule"])
def test_it_has_the_trigger_the_condition_and_the_words_of_our_own_sensor(backend, mode):
    theirs, ours = SensorRun(sensor_on(backend, mode=mode)).start(), defer(backend.sensor())
    assert triggers_of(theirs) == triggers_of(ours)
    assert theirs.status["awaited"] == ours.status["awaited"]
    assert theirs.status.get("answer") == ours.status.get("answer")
    assert theirs.trigger().serialize()[1]["connection_digest"] == ours.triggers[0][1]["connection_digest"]


@on(backends.Minio)
async def test_it_shares_a_client_with_our_own_sensors(backend):
    runs = [SensorRun(sensor_on(backend, poke_interval=0.1)).start(), defer(backend.sensor())]
    watching = [watch(run) for run in runs]
    await until(lambda: len(answered()) == 2)
    assert len(Scheduler.current().groups) == 1
    backend.arrive()
    assert [run.resume(await event).state for run, event in zip(runs, watching, strict=True)] == [
        "success"
    ] * 2
    assert runs[0].value is None


JUDGES = {
    "S3KeySensor": {"check_fn": lambda files: files[0]["Size"] > 100},
    "SqlSensor": {"success": lambda n: n > 100},
    "HttpSensor": {"response_check": lambda response: response.text == "done"},
}


@on(*POLLED)
def test_a_healthy_six_hour_wait_starts_at_most_five_workers(backend):
    if judge := JUDGES.get(backend.sensor_class.__name__):
        backend.arrive()
    run = run_sensor(sensor_on(backend, **judge or {}), clock=FakeClock())
    assert (type(run.error), set(triggers_of(run))) == (AirflowSensorTimeout, {our_trigger(backend)})
    assert run.worker_runs <= 5


FLAG = Path("/no/such/flag")


@on(backends.SqliteSql)
@pytest.mark.parametrize("success", [lambda n: n > datetime.now(UTC).year, lambda n: FLAG.exists()])
def test_a_callable_that_reads_more_than_its_argument_is_asked_every_five_minutes(backend, success):
    backend.arrive()
    clock = FakeClock()
    run = SensorRun(sensor_on(backend, success=success), clock=clock).start()
    began = clock.time()
    run.run_trigger()
    assert clock.time() - began == pytest.approx(300, abs=1)


@on(*ON_A_SERVER)
async def test_an_outage_wakes_no_worker(backend):
    run = SensorRun(sensor_on(backend, poke_interval=0.1)).start()
    watching = watch(run)
    await until(answered)
    with backend.proxy.failing("refuse"):
        await until(lambda: not answered())
        backend.arrive()
    assert (run.resume(await watching).state, run.worker_runs) == ("success", 2)


@on(backends.Http)
def test_a_routine_recheck_sits_an_outage_out_until_max_outage(backend):
    clock = FakeClock()
    run = SensorRun(sensor_on(backend), clock=clock, settings={"max_outage": 3 * 3600}).start()
    began = clock.time()
    backend.server.reply("/ready", 503)
    run.finish()
    assert (run.state, str(run.error)) == ("failed", "503:Service Unavailable")
    assert 3 * 3600 <= clock.time() - began < TIMEOUT
    assert 2 < run.worker_runs <= 5


@on(backends.Redis, backends.File)
def test_a_key_or_a_file_that_comes_and_goes_ends_the_wait(backend):
    run = SensorRun(sensor_on(backend, poke_interval=0.1)).start()
    backend.arrive()
    event = run.run_trigger()
    backend.remove()
    assert (run.resume(event).state, run.value) == ("success", None)


@on(backends.Minio, backends.SqliteSql, backends.Http)
def test_anything_else_that_comes_and_goes_is_awaited_again(backend, quick_rechecks):
    run = SensorRun(sensor_on(backend, poke_interval=0.1)).start()
    backend.arrive()
    event = run.run_trigger()
    backend.remove()
    assert run.resume(event).state == "deferred"
    backend.arrive()
    assert (run.finish().state, set(triggers_of(run))) == ("success", {our_trigger(backend)})


@on(backends.Minio)
def test_a_subclass_has_a_stand_in_while_it_changes_only_arguments(backend):
    class Landing(official("S3KeySensor")):
        ui_color = "#fff"

        def __init__(self, bucket_key, **kwargs):
            super().__init__(bucket_key=f"{bucket_key}.done", **kwargs)

    class OwnPoke(Landing):
        def poke(self, context):
            return super().poke(context)

    class OwnCheck(Landing):
        def _check_key(self, *arguments, **options):
            return False

    runs = [SensorRun(sensor_on(backend, kind)).start() for kind in (Landing, OwnPoke, OwnCheck)]
    assert [triggers_of(run) for run in runs] == [["S3KeyTrigger"], [IN_A_HELPER], [IN_A_HELPER]]
    assert runs[0].status["awaited"].endswith("in/data.csv.done")


@pytest.mark.parametrize(
    ("backend", "arguments", "reason"),
    [
        (backends.Minio, {"bucket_key": ["a", "b"], "check_fn": bool}, "before the later keys are there"),
        (backends.Minio, {"bucket_name": "no-such-bucket"}, "no-such-bucket"),
        (
            backends.SqliteSql,
            {"sql": ["SELECT 0"], "parameters": None, "success": lambda row: 0},
            "sql",
        ),
        (backends.Http, {"headers": {"Authorization": "Bearer tell-nobody"}}, "holds a secret"),
    ],
    indirect=["backend"],
)
def test_a_helper_pokes_where_no_source_can_stand_in(backend, arguments, reason, logs):
    run = SensorRun(sensor_on(backend, **arguments)).start()
    assert triggers_of(run) == [IN_A_HELPER], run.error
    assert any("no source can stand in" in line and reason in line for line in logs.at("INFO"))
    assert "tell-nobody" not in repr([run.status, run.triggers, run.xcoms, logs.at()])


def defer_by_default(cls, monkeypatch):
    """The official classes read the option when they are imported."""
    monkeypatch.setenv("AIRFLOW__OPERATORS__DEFAULT_DEFERRABLE", "True")
    defaults = inspect.unwrap(cls.__init__).__kwdefaults__ or {}
    if "deferrable" in defaults:
        monkeypatch.setitem(defaults, "deferrable", True)


@on(*POLLED)
def test_default_deferrable_changes_nothing(backend, monkeypatch):
    defer_by_default(official(backend.sensor_class.__name__), monkeypatch)
    sensor = sensor_on(backend, poke_interval=0.1)
    assert (classify(sensor).mode, classify(sensor).needs_a_helper) == ("deferred", False)
    run = run_sensor(sensor, on_wait=backend.arrive)
    assert (run.state, run.triggers[0][0]) == (
        "success",
        f"airflow_deferral_provider.triggers.{our_trigger(backend)}",
    )


@on(backends.Minio)
def test_a_mapped_task_has_a_stand_in_too(backend, monkeypatch):
    defer_by_default(official("S3KeySensor"), monkeypatch)
    with DAG("mapped", schedule=None):
        given = {name: backend.arguments[name] for name in ("aws_conn_id", "bucket_name")}
        task = official("S3KeySensor").partial(task_id="wait", **given).expand(bucket_key=["a", "b"])
    settings.task_policy(task)
    run = SensorRun(task, item={"bucket_key": "b"}).start()
    assert run.triggers[0][0] == "airflow_deferral_provider.triggers.S3KeyTrigger"
    assert run.status["awaited"] == f"s3://{backend.name}/b"


@on(backends.Minio)
@pytest.mark.parametrize("arguments", [{"deferrable": True}, {"pool": "sensors"}])
def test_the_official_trigger_is_kept_where_it_was_asked_for_or_adoption_would_hold_a_slot(
    backend, arguments, monkeypatch
):
    defer_by_default(official("S3KeySensor"), monkeypatch)
    run = SensorRun(sensor_on(backend, **arguments)).start()
    assert run.triggers[0][0].startswith("airflow.providers.amazon.")


@on(backends.Http)
def test_one_that_asks_for_a_trigger_that_it_will_not_use_gets_a_stand_in(backend):
    run = SensorRun(sensor_on(backend, deferrable=True, **JUDGES["HttpSensor"])).start()
    assert run.triggers[0][0] == "airflow_deferral_provider.triggers.HttpTrigger"


@on(backends.Redis)
def test_wrapping_by_hand_gives_a_stand_in_too(backend, configure):
    configure(adopt_sensors="")
    run = SensorRun(sensor_on(backend, deferrable(official("RedisKeySensor")))).start()
    assert triggers_of(run) == ["RedisKeyTrigger"]


@on(backends.Redis)
@pytest.mark.parametrize(
    ("template", "in_reschedule_mode"),
    [
        ("{{ ds }}/{{ macros.ds_add(ds, 1) }}/var/now", "RedisKeyTrigger"),
        ("{{ var.value.key }}", IN_A_HELPER),
        ("{% if true %}{{ macros.datetime.now().year }}{% endif %}", IN_A_HELPER),
    ],
)
def test_a_template_that_each_reschedule_may_render_otherwise_goes_to_a_helper(
    backend, template, in_reschedule_mode, monkeypatch
):
    monkeypatch.setenv("AIRFLOW_VAR_KEY", backend.name)
    runs = [SensorRun(sensor_on(backend, key=template, mode=mode)).start() for mode in ("poke", "reschedule")]
    assert [triggers_of(run) for run in runs] == [["RedisKeyTrigger"], [in_reschedule_mode]]


@on(backends.Redis)
def test_a_key_does_not_count_once_a_rescheduled_sensor_waits_for_another(backend):
    run = SensorRun(sensor_on(backend, mode="reschedule", poke_interval=0.1)).start()
    backend.arrive()
    event = run.run_trigger()
    run.sensor.key = "another"  # as a new parse of its DAG file has it
    assert (run.resume(event).state, run.status["awaited"].split()[3]) == ("deferred", "another")


@on(backends.Http)
def test_an_answer_that_keeps_changing_does_not_start_a_worker_each_time(backend):
    progress = itertools.count()
    backend.server.handlers["/ready"] = lambda request: web.Response(text=f"{next(progress)} rows")
    run = run_sensor(sensor_on(backend, **JUDGES["HttpSensor"]), clock=FakeClock())
    assert triggers_of(run)[:4] == ["HttpTrigger"] * 3 + [IN_A_HELPER]
    assert (type(run.error), set(triggers_of(run)[4:])) == (AirflowSensorTimeout, {IN_A_HELPER})
    assert run.worker_runs < 15


@on(backends.Http)
def test_a_poke_that_is_true_sends_the_only_request(backend):
    backend.arrive()
    assert (run_sensor(sensor_on(backend)).state, len(backend.server.requests)) == ("success", 1)


@on(backends.Http)
def test_the_query_of_a_url_is_not_shown_where_a_helper_pokes(backend):
    sensor = sensor_on(backend, endpoint="ready?code=tell-nobody", headers={"Authorization": "Basic YTpi"})
    status = SensorRun(sensor).start().status
    assert status["answer"] == "Poking: ready?..."
    assert "tell-nobody" not in repr(status)


def test_a_time_of_day_counts_though_the_task_resumes_after_midnight(monkeypatch):
    sensor = adopted(unedited("TimeSensor", target_time=time(23, 59)))
    today = getattr(sensor, "target_datetime", datetime.now(UTC))  # newer ones have chosen their day
    clock = FakeClock(datetime.combine(today, time(22), UTC))
    timezone = sys.modules[OFFICIAL["TimeSensor"]].timezone
    monkeypatch.setattr(timezone, "utcnow", lambda: datetime.fromtimestamp(clock.time(), UTC))
    run = SensorRun(sensor, clock=clock).start()
    event = run.run_trigger()
    clock.advance(120)
    assert run.resume(event).state == "success"
