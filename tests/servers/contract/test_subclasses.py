"""What a subclass or a test replaces is honoured, or refused with the cure. It is never ignored."""

import functools
import pkgutil
from unittest import mock

import pytest

from airflow_deferral_provider._adoption.classifier import classify
from airflow_deferral_provider._airflow.sdk import BaseSensorOperator, PokeReturnValue
from airflow_deferral_provider.sensors import (
    BaseDeferrableSensor,
    FileSensor,
    RedisKeySensor,
    S3KeySensor,
    SqlSensor,
)
from airflow_deferral_provider.testing import FakeClock, SensorRun, run_sensor
from tests import backends
from tests.support import defer, fails, make, on, succeeds


@on(backends.File)
@pytest.mark.parametrize("asked", ["poke", "reschedule"])
def test_an_overridden_execute_keeps_the_mode_that_was_asked_for(backend, asked, configure, logs):
    class Publishing(FileSensor):
        source = "crm"

        def execute(self, context):
            return [self.source, *super().execute(context)]

    configure("operators", default_deferrable=True)
    sensor = make(Publishing, **backend.arguments, mode=asked)
    if asked == "reschedule":
        assert SensorRun(sensor).start().state == "up_for_reschedule"
    assert succeeds(sensor, on_wait=backend.arrive) == ["crm", str(backend.folder / "data.csv")]
    assert f"overrides execute, whose remainder a deferral would skip, so it waits in {asked}" in "".join(
        logs.warnings
    )
    assert classify(sensor).mode == asked  # and audit knows


@on(backends.File)
@pytest.mark.parametrize("deferrable", [False, True])
def test_an_overridden_poke_keeps_the_quiet_period(backend, deferrable):
    class Picky(FileSensor):
        def poke(self, context):
            return super().poke(context)

    backend.arrive()
    began = (clock := FakeClock()).time()
    arguments = {"quiet_period": 500, "timeout": 3600, "poke_interval": 100, "deferrable": deferrable}
    backend.check(succeeds(make(Picky, **backend.arguments, **arguments), clock=clock))
    assert clock.time() - began == pytest.approx(500)


@on(backends.File)
def test_a_test_may_call_poke_or_patch_it(backend, mode):
    sensor = backend.sensor(**mode)
    assert sensor.poke({}) is False
    backend.arrive()
    backend.check(sensor.poke({}).xcom_value)
    # While the task is deferred, a poke is repeated on a worker once it is true.
    with mock.patch.object(sensor, "poke", side_effect=[False, *[PokeReturnValue(True, "patched")] * 2]):
        assert succeeds(sensor, clock=FakeClock()) == "patched"


@on(backends.File)
@pytest.mark.parametrize("value", ["size > 0", lambda row: True, None])
def test_an_attribute_named_condition_is_refused(backend, mode, value):
    sensor = backend.sensor(**mode)
    sensor.condition = value
    assert "Rename that attribute" in fails(sensor)


@on(backends.File)
def test_a_path_set_on_the_instance_is_the_one_awaited(backend, mode):
    backend.arrive()
    sensor = backend.sensor(**mode)
    sensor.path = str(backend.folder / "other.csv")
    assert succeeds(sensor, on_wait=lambda: backend.put("other.csv")) == [sensor.path]


@on(backends.SqliteSql)
@pytest.mark.parametrize("on_class", [False, True])
def test_a_patched_sql_hook_is_used(backend, mode, on_class, no_metadata_database):
    sensor, hook = backend.sensor(**mode, conn_id="nowhere"), mock.MagicMock()
    hook.get_records.side_effect = [[], [("mocked",)], [("mocked",)]]
    with mock.patch.object(SqlSensor if on_class else sensor, "_get_hook", return_value=hook):
        assert succeeds(sensor, clock=FakeClock()) == "mocked"


@on(backends.S3)
def test_an_s3_hook_set_on_the_instance_is_used(backend, mode, quick_rechecks, no_metadata_database):
    sensor = backend.sensor(**mode, aws_conn_id="nowhere")
    sensor.hook = backend.sensor().hook
    backend.check(succeeds(sensor, on_wait=backend.arrive))


@on(backends.S3)
def test_merely_using_the_s3_hook_replaces_nothing(backend):
    sensor = backend.sensor()
    assert sensor.hook.check_for_bucket(backend.name)
    assert defer(sensor).triggers[0][0].endswith(".S3KeyTrigger")


@on(backends.S3)
@pytest.mark.parametrize(
    "patch",
    [
        lambda sensor: mock.patch.object(sensor, "hook"),
        lambda sensor: mock.patch.object(S3KeySensor, "hook"),
        lambda sensor: mock.patch.object(sensor.hook, "head_object"),
        lambda sensor: mock.patch("airflow.providers.amazon.aws.hooks.s3.S3Hook.head_object"),
    ],
)
def test_a_mocked_s3_hook_is_refused_before_any_request(backend, patch):
    sensor, requests = backend.sensor(), backend.proxy.requests
    with patch(sensor):
        assert "patch the sensor's poke()" in fails(sensor)
    assert backend.proxy.requests == requests


@on(backends.S3)
def test_an_overridden_check_key_is_refused(backend, mode):
    class Strict(S3KeySensor):
        def _check_key(self, key, context):
            return False

    backend.arrive()
    with_cure = (
        "overrides _check_key of the official sensor, which this one would never call. Move that logic"
    )
    assert with_cure in fails(make(Strict, **backend.arguments, **mode))


@on(backends.File)
@pytest.mark.parametrize("on_class", [False, True])
def test_a_wrapper_around_poke_is_called(backend, mode, on_class, monkeypatch):
    backend.arrive()
    sensor = backend.sensor(**mode, soft_fail=True, timeout=0)
    owner = BaseDeferrableSensor if on_class else sensor
    monkeypatch.setattr(owner, "poke", functools.wraps(owner.poke)(lambda *arguments: False))
    assert run_sensor(sensor).state == "skipped"


@on(backends.File)
def test_a_poke_may_change_the_interval_and_keep_a_request_timeout_of_its_own(backend):
    pokes = []

    class Adaptive(FileSensor):
        request_timeout = (3, 10)

        def poke(self, context):
            pokes.append(self.poke_interval)
            self.poke_interval = 30
            return super().poke(context)

    run = run_sensor(make(Adaptive, **backend.arguments, soft_fail=True), clock=FakeClock())
    assert (run.state, pokes) == ("skipped", [0.1, 30, 30])


@on(backends.File)
def test_poke_mode_only_is_honoured(backend):
    @pkgutil.resolve_name(f"{BaseSensorOperator.__module__}:poke_mode_only")
    class Counting(FileSensor):
        pass

    sensor = make(Counting, **backend.arguments, deferrable=True)
    run = run_sensor(sensor, on_wait=backend.arrive)
    assert (run.state, run.worker_runs, classify(sensor).mode) == ("success", 1, "poke")


@on(backends.File)
def test_an_execute_complete_for_the_official_trigger_is_called_only_at_the_end(backend):
    class Publishing(FileSensor):
        def execute_complete(self, context, event=None):
            return "published"

    run = defer(make(Publishing, **backend.arguments))
    assert run.resume_without_event().state == "deferred"
    backend.arrive()
    assert run.finish().value == "published"


@on(backends.File)
def test_a_poke_takes_a_session_and_equals_true(backend):
    backend.arrive()
    assert backend.sensor().poke({}, session=object()) == True  # noqa: E712


def test_the_s3_sensor_names_its_hooks_class():
    assert S3KeySensor.aws_hook_class.__name__ == "S3Hook"


@on(backends.Redis)
def test_a_condition_may_have_a_key_like_the_one_that_tags_a_type(backend):
    class Querying(RedisKeySensor):
        def condition(self):
            return super().condition() | {"f": {"$type": "string"}, "g": {"$type": "date", "value": "x"}}

    run = run_sensor(make(Querying, **backend.arguments, deferrable=True), on_wait=backend.arrive)
    assert (run.state, run.events[0]["status"]) == ("success", "found")


@on(backends.File)
def test_a_sensor_reads_its_context_before_anything_else_is_asked_of_it(backend, mode):
    class Daily(FileSensor):
        day = source_class = None

        def read_context(self, context, started_at):
            self.day, self.source_class = context["ds"], FileSensor.source_class

        @functools.cached_property
        def name(self):
            return f"{self.day}.csv"

        def condition(self):
            return super().condition() | {"filepath": self.name}

    sensor = make(Daily, **backend.arguments, **mode, timeout=5, request_timeout=7)
    found = succeeds(sensor, logical_date="2025-01-01", on_wait=lambda: backend.put("2025-01-01.csv"))
    assert (found, sensor.request_timeout) == ([str(backend.folder / "2025-01-01.csv")], 7)
