"""The official sensor and ours, on the same inputs. The manual's Differences page says where they part."""

import inspect
from datetime import UTC, datetime, time, timedelta

import pytest

from airflow_deferral_provider import sensors
from airflow_deferral_provider._airflow.sdk import (
    DAG,
    AirflowSensorTimeout,
    AirflowSkipException,
    BaseSensorOperator,
)
from airflow_deferral_provider.testing import FakeDag, run_sensor
from tests import backends
from tests.official import OFFICIAL, official
from tests.support import make

pytestmark = pytest.mark.slow


def parameters(sensor_class):
    own = [cls for cls in sensor_class.__mro__ if issubclass(cls, BaseSensorOperator)]
    return {
        name: parameter.default
        for cls in reversed(own)
        for name, parameter in inspect.signature(cls.__init__).parameters.items()
    }


@pytest.mark.parametrize("name", OFFICIAL)
def test_same_arguments_defaults_and_template_fields(name):
    theirs, ours = official(name), getattr(sensors, name)
    assert set(theirs.template_fields) <= set(ours.template_fields)
    assert tuple(theirs.template_ext) == tuple(ours.template_ext)
    assert set(parameters(theirs)) <= set(parameters(ours))
    for argument, default in parameters(theirs).items():
        # These have the same meaning in another object. On Airflow 2, only a trigger has a poll_interval.
        if argument not in ("deferrable", "selector", "region", "poll_interval"):
            assert parameters(ours)[argument] == default, argument


def outcome(sensor):
    try:
        sensor.execute({})
    except AirflowSensorTimeout:
        return "timeout"
    except AirflowSkipException:
        return "skipped"
    except Exception:
        return "failed"
    return "success"


def sql(text, **arguments):
    return {"sql": text, "parameters": None, **arguments}


CASES = [
    (backends.S3, {}, "success"),
    (backends.S3, {"bucket_key": "in/data"}, "timeout"),
    (backends.S3, {"bucket_key": ["in/data.csv", "other"], "soft_fail": True}, "skipped"),
    (backends.S3, {"bucket_key": "*.csv", "wildcard_match": True}, "success"),
    (backends.S3, {"bucket_key": "*.zip", "wildcard_match": True}, "timeout"),
    (backends.S3, {"bucket_key": "in/d", "use_regex": True}, "success"),
    (backends.S3, {"bucket_key": "data", "use_regex": True}, "timeout"),
    (backends.S3, {"check_fn": lambda files: files[0]["Size"] == 3}, "success"),
    (backends.S3, {"check_fn": lambda files, **context: False}, "timeout"),
    (backends.S3, {"check_fn": lambda files: 1 / 0, "soft_fail": True}, "failed"),
    (backends.S3, {"bucket_name": None}, "failed"),
    (backends.S3, {"bucket_key": "s3://b/k"}, "failed"),
    *[
        (backend, arguments, expected)
        for backend in (backends.PostgresSql, backends.SqliteSql)
        for arguments, expected in [
            ({}, "success"),
            (sql("SELECT '0'"), "success"),
            (sql("SELECT 0, 1"), "timeout"),
            (sql("SELECT NULL"), "timeout"),
            (sql("SELECT ''"), "timeout"),
            (sql("SELECT 1 WHERE 'ab' LIKE 'a%';"), "success"),
            (sql("SELECT 0, 1", selector=lambda row: row[1]), "success"),
            (sql("SELECT 0", success=lambda cell: cell == 0), "success"),
            (sql("SELECT 1", success=bool, failure=bool), "failed"),
            (sql("SELECT 1", failure=bool, silent_fail=True), "timeout"),
            (sql("SELECT 1 WHERE 1 = 0", success=lambda cell: True), "timeout"),
            (sql("SELECT 1 WHERE 1 = 0", fail_on_empty=True, soft_fail=True), "failed"),
            (sql("SELEKT"), "failed"),
            (sql("SELEKT", never_fail=True), "skipped"),
        ]
    ],
    (backends.Http, {}, "success"),
    (backends.Http, {"endpoint": "absent"}, "timeout"),
    (backends.Http, {"endpoint": "forbidden", "soft_fail": True}, "failed"),
    (backends.Http, {"endpoint": "forbidden", "response_error_codes_allowlist": ["403"]}, "timeout"),
    (backends.Http, {"endpoint": "absent", "response_error_codes_allowlist": []}, "failed"),
    (backends.Http, {"endpoint": "absent", "extra_options": {"check_response": False}}, "success"),
    (backends.Http, {"response_check": lambda response: response.text == "the body"}, "success"),
    (backends.Http, {"response_check": lambda response: not response.ok}, "timeout"),
    (backends.Redis, {}, "success"),
    (backends.Redis, {"key": "t*"}, "timeout"),
    (backends.File, {}, "success"),
    (backends.File, {"filepath": "."}, "success"),
    (backends.File, {"filepath": "**/*.csv"}, "timeout"),
    (backends.File, {"filepath": "**/*.csv", "recursive": True}, "success"),
    (backends.File, {"filepath": "data.csv/x", "never_fail": True}, "timeout"),
    (backends.Clock, {"target_time": "2024-01-31 06:00"}, "success"),
    (backends.Clock, {"target_time": datetime.now(UTC) + timedelta(days=1)}, "timeout"),
    (backends.Clock, {"target_time": "soon"}, "failed"),
]


@pytest.mark.parametrize(("backend", "arguments", "expected"), CASES, indirect=["backend"])
def test_outcomes_agree(backend, arguments, expected):
    backend.arrive()
    arguments = {**backend.arguments, **arguments, "timeout": 0}
    arguments.pop("read_value", None)
    assert outcome(make(official(backend.sensor_class.__name__), **arguments)) == expected
    assert outcome(make(backend.sensor_class, **arguments)) == expected


GIVEN = {
    "HttpSensor": {"endpoint": "e", "method": "post", "tcp_keep_alive_idle": 5},
    "S3KeySensor": {"bucket_key": "k", "region_name": "eu-west-1", "verify": False},
    "SqlSensor": {"conn_id": "c", "sql": "q", "selector": tuple},
    "DateTimeSensor": {"target_time": "2024-01-31 06:00"},
    "FileSensor": {"filepath": "f"},
    "RedisKeySensor": {"key": "k", "redis_conn_id": "c"},
    "ExternalTaskSensor": {"external_dag_id": "d", "external_task_id": "t", "failed_states": ("failed",)},
    "TimeSensor": {"target_time": time(6)},
    "TimeDeltaSensor": {"delta": timedelta(hours=1)},
}


@pytest.mark.parametrize("name", OFFICIAL)
def test_the_official_public_attributes_are_there_with_their_values(name):
    classes = official(name), getattr(sensors, name)
    theirs, ours = (make(each, **GIVEN[name], dag=DAG("d", schedule=None)) for each in classes)
    inherited = {*vars(make(BaseSensorOperator, dag=DAG("d", schedule=None))), "poll_interval"}
    # Its own trigger's arguments: ours never starts from a trigger.
    public = {
        key for key in vars(theirs) if key not in inherited and not key.startswith(("_", "start_trigger"))
    }
    assert public >= set(GIVEN[name]) - {"target_time"} and public
    assert {key: getattr(ours, key, "missing") for key in public} == {
        key: getattr(theirs, key) for key in public
    }


def overridable(name):
    """The methods and properties of an official sensor, less those that test_subclasses.py covers."""
    owners = [cls for cls in official(name).__mro__ if cls not in BaseSensorOperator.__mro__]
    members = {key for cls in owners for key, item in vars(cls).items() if hasattr(item, "__get__")}
    covered = {"poke", "execute", "execute_complete", "poll_interval"}
    return sorted(
        {key for key in members if not key.startswith("__")} - covered | {"_get_next_poke_interval"}
    )


ON_A_BACKEND = {
    "HttpSensor": backends.Http,
    "S3KeySensor": backends.Minio,
    "SqlSensor": backends.SqliteSql,
    "DateTimeSensor": backends.Clock,
    "FileSensor": backends.File,
    "RedisKeySensor": backends.Redis,
}
WITHOUT_ONE = {
    "ExternalTaskSensor": {"external_dag_id": "ingest", "execution_date_fn": lambda date: date},
    "TimeSensor": {"target_time": time(0)},
    "TimeDeltaSensor": {"delta": 1},
}


@pytest.mark.parametrize("name", OFFICIAL)
def test_whatever_a_subclass_of_the_official_sensor_overrides_is_called_or_refused(name, request):
    def overriding(*arguments, **options):
        raise LookupError("the override was called")

    arguments = WITHOUT_ONE.get(name) or ON_A_BACKEND[name](request).arguments
    for member in overridable(name):
        is_a_method = inspect.isfunction(inspect.getattr_static(official(name), member))
        subclass = type(
            "Own", (getattr(sensors, name),), {member: overriding if is_a_method else property(overriding)}
        )
        try:
            error = run_sensor(make(subclass, **arguments | {"timeout": 0}), upstream=FakeDag("ingest")).error
        except LookupError as early:
            error = early
        assert "the override was called" in str(error) or f"overrides {member} " in str(error), member
