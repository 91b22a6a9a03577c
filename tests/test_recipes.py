"""Runs the code of docs/guides/recipes.md."""

import configparser
import json
import re
import sys
from datetime import UTC, datetime, timedelta

import pendulum
import pytest

from airflow_deferral_provider._airflow.sdk import DAG
from airflow_deferral_provider.testing import FakeClock, FakeDag, SensorRun, run_sensor
from dev.harness.api import Api
from tests import backends
from tests.official import adopted, unedited
from tests.support import on

PAGE = (backends.ROOT / "docs/guides/recipes.md").read_text()
PARTNERS, ALERTS, LATEST_RUN = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
FIVE = pendulum.datetime(2026, 2, 14, 5, tz="Europe/Berlin")


def sensor_in(block):
    with DAG("report", schedule=None, start_date=FIVE) as dag:
        exec("from airflow_deferral_provider.sensors import *\n" + block, {})
    return dag.tasks[0]


@on(backends.S3)
def test_go_on_with_what_has_come(backend, define):
    define(backend.connection, "aws_default")
    backend.client.create_bucket(Bucket="partners")
    clock = FakeClock(FIVE + timedelta(minutes=10))
    run = SensorRun(sensor_in(PARTNERS), clock=clock, logical_date=FIVE).start()
    backend.client.put_object(Bucket="partners", Key="acme/2026-02-14.csv", Body=b"1")
    run.finish()
    assert ([each["key"] for each in run.value], run.xcoms["timed_out"]) == (["acme/2026-02-14.csv"], True)
    assert clock.time() == pytest.approx(FIVE.add(hours=1).timestamp(), abs=1)


@on(backends.Redis)
def test_one_alert_for_all_late_waits(backend, stack, define, configure, tmp_path, monkeypatch):
    chat = stack.enter_context(Api())
    chat.reply("/")
    define(chat.connection(), "chat")
    (tmp_path / "alerts.py").write_text(ALERTS)
    monkeypatch.syspath_prepend(tmp_path)
    stack.callback(sys.modules.pop, "alerts", None)
    options = configparser.ConfigParser()
    options.read_string(re.search(r"```ini\n(.*?)```", PAGE, re.DOTALL)[1])
    configure(adopt_sensors="*", **options["deferral"])

    sensor = unedited("RedisKeySensor", key="model", redis_conn_id=backend.arguments["redis_conn_id"])
    run_sensor(adopted(sensor), clock=FakeClock())
    assert [json.loads(each.body)["text"] for each in chat.requests] == [
        f"unedited.wait is still waiting for the Redis key model on {sensor.redis_conn_id}: no such key"
    ]


def test_the_latest_run_of_another_dag():
    ingest, date = FakeDag("ingest"), datetime(2026, 2, 14, 13, tzinfo=UTC)
    midnight, six, noon = (FIVE.set(hour=hour) for hour in (0, 6, 12))
    for run_date, state in ((midnight, "failed"), (six, "success"), (noon, "running")):
        ingest.set_run(run_date, state, run_id=f"at {run_date.hour}")
    run = SensorRun(sensor_in(LATEST_RUN), clock=FakeClock(), logical_date=date, upstream=ingest).start()
    assert run.state == "deferred"
    ingest.set_run(noon, "success")
    assert run.finish().value == {"at 12": "success"}
