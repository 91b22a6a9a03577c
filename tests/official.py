"""The official sensors, and a way to take one through a history with and without adoption."""

import copy
import pkgutil
from datetime import UTC, datetime
from typing import Any, NamedTuple

from airflow import settings

from airflow_deferral_provider._airflow.sdk import DAG
from airflow_deferral_provider._contract import events
from airflow_deferral_provider.testing import FakeClock, SensorRun
from tests.versions import AIRFLOW, STANDARD

OFFICIAL = {
    "HttpSensor": "airflow.providers.http.sensors.http",
    "S3KeySensor": "airflow.providers.amazon.aws.sensors.s3",
    "SqlSensor": "airflow.providers.common.sql.sensors.sql",
    "DateTimeSensor": f"{STANDARD}.sensors.date_time",
    "FileSensor": f"{STANDARD}.sensors.filesystem",
    "RedisKeySensor": "airflow.providers.redis.sensors.redis_key",
    "ExternalTaskSensor": f"{STANDARD}.sensors.external_task",
    "TimeSensor": f"{STANDARD}.sensors.{'time' if AIRFLOW >= (3, 0) else 'time_sensor'}",
    "TimeDeltaSensor": f"{STANDARD}.sensors.time_delta",
}
#: For `adopt_sensors`.
ALL_OF_THEM = f"*, {OFFICIAL['FileSensor']}.FileSensor"
TIMEOUT = 6 * 3600


def official(name):
    return pkgutil.resolve_name(f"{OFFICIAL[name]}:{name}")


def unedited(kind, zone=UTC, **arguments):
    """`kind` is a class, or the name of an official one."""
    cls = official(kind) if isinstance(kind, str) else kind
    with DAG("unedited", schedule=None, start_date=datetime(2024, 1, 1, tzinfo=zone)):
        return cls(**{"task_id": "wait", "poke_interval": 60, "timeout": TIMEOUT, **arguments})


def adopted(sensor):
    settings.task_policy(twin := copy.deepcopy(sensor))
    return twin


def triggers_of(run):
    return [path.rpartition(".")[2] for path, _ in run.triggers]


class Ending(NamedTuple):
    state: str
    value: Any
    error: type
    #: How many steps of the history had been taken.
    steps: int


class History(FakeClock):
    """Takes a step whenever a worker sleeps. After the last, the timeout passes."""

    def __init__(self, steps):
        super().__init__()
        self.steps, self.taken = steps, 0
        self.take_a_step()

    def take_a_step(self):
        if self.taken < len(self.steps):
            self.steps[self.taken]()
        else:
            self.advance(2 * TIMEOUT)
        self.taken += 1

    def sleep_until(self, moment):
        super().sleep_until(moment)
        self.take_a_step()

    def idle_until(self, moment):
        super().sleep_until(moment)
        return 0.0

    def ending_of(self, run):
        return Ending(run.state, run.value, type(run.error), self.taken)


def ends_as_in_poke_mode(sensor, steps, **options):
    """
    The first step sets the scene. Returns the ending, and the adopted sensor's run.

    That is resumed only when its trigger has seen something, so no routine recheck can hide a miss.
    """
    history = History(steps)
    expected = history.ending_of(SensorRun(sensor, clock=history, **options).start())

    history = History(steps)
    run = SensorRun(adopted(sensor), clock=history, **options).start()
    while run.waiting:
        history.take_a_step()
        before = history.time()
        event = run.run_trigger()
        if events.parse(event) != events.Recheck() or history.taken > len(steps):
            run.resume(event)
        else:
            history.advance(before - history.time())
    assert history.ending_of(run) == expected, run.error
    return expected, run
