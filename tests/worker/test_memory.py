"""What a try remembers between its runs."""

import enum
import json
import os
import subprocess
import sys
from collections import OrderedDict, namedtuple
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pendulum
import pytest

from airflow_deferral_provider.sensors import FileSensor
from tests import backends
from tests.support import defer, make, on

Day = namedtuple("Day", "name start")
Tier = enum.StrEnum("Tier", "gold silver")
BERLIN = "Europe/Berlin"


class Reporting(FileSensor):
    template_fields = (*FileSensor.template_fields, "extra")

    def execute_complete(self, context, event=None):
        super().execute_complete(context, event)
        return self.extra


def described(value):
    """repr() shows each part's class and zone, though not a datetime's fold."""
    return type(value), repr(value), str(value)


@on(backends.File)
@pytest.mark.parametrize("moves_on", [False, True], ids=["constant", "rendered anew"])
@pytest.mark.parametrize(
    "make_value",
    [
        lambda n: pendulum.datetime(2026, 3, 28 + n, 6, 0, 0, 123456, tz=BERLIN),
        lambda n: pendulum.naive(2026, 3, 28 + n),
        lambda n: pendulum.date(2026, 3, 28 + n),
        lambda n: pendulum.time(6, n),
        lambda n: pendulum.duration(hours=1 + n),
        lambda n: datetime(2026, 10, 25 + n, 2, 30, fold=1, tzinfo=ZoneInfo(BERLIN)),
        lambda n: {"since": [pendulum.datetime(2026, 1, 1 + n)], "day": date(2026, 1, 1 + n)},
        lambda n: Day("monday", pendulum.datetime(2026, 1, 1 + n)),
        lambda n: OrderedDict(at=datetime(2026, 1, 1 + n, tzinfo=UTC), every=timedelta(n)),
        lambda n: [*Tier][n],
        lambda n: ["first", None][n],
    ],
)
def test_a_resume_changes_no_arguments_type_or_value(backend, make_value, moves_on, monkeypatch):
    # Rendering itself makes plain dicts and strings of their subclasses, so leave this field as it is given.
    monkeypatch.setattr(Reporting, "render_template_fields", lambda *arguments: None)
    sensor = make(Reporting, **backend.arguments)
    sensor.extra = make_value(0)
    run = defer(sensor)
    sensor.extra = make_value(int(moves_on))
    backend.arrive()
    assert described(run.finish().value) == described(make_value(0))


THROUGH_BACKEND = """
import json, sys
from types import SimpleNamespace
from airflow.providers.common.io.xcom.backend import XComObjectStorageBackend as Backend
names = dict(key="k", task_id="t", dag_id="d", run_id="r", map_index=-1)
stored = Backend.serialize_value(sys.argv[1], **names)
print(json.dumps(Backend.deserialize_value(SimpleNamespace(value=stored))))
"""


@pytest.mark.slow
@on(backends.File)
@pytest.mark.parametrize("threshold", [0, 10**6])
def test_the_state_comes_back_from_the_object_storage_xcom_backend(backend, threshold, tmp_path, wall_clock):
    run = defer(backend.sensor(timeout=1000))
    env = os.environ | {
        "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_PATH": f"file://{tmp_path}/xcoms",
        "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_THRESHOLD": str(threshold),
    }
    command = [sys.executable, "-c", THROUGH_BACKEND, run.xcoms["deferral_state"]]
    run.xcoms["deferral_state"] = json.loads(subprocess.check_output(command, env=env).splitlines()[-1])
    run.sensor.filepath = "rendered afresh"
    assert run.resume(None).triggers[1][1]["condition"]["filepath"] == "data.csv"


@on(backends.File)
@pytest.mark.parametrize("as_backend_gives_it", [json.loads, str.encode])
def test_the_state_may_come_back_parsed_or_as_bytes(backend, as_backend_gives_it):
    run = defer(backend.sensor())
    run.xcoms["deferral_state"] = as_backend_gives_it(run.xcoms["deferral_state"])
    run.sensor.filepath = "rendered afresh"
    assert run.resume(None).triggers[1][1]["condition"]["filepath"] == "data.csv"
