import asyncio
import time
import uuid

import pytest

from airflow_deferral_provider._contract.cursor import Cursor
from airflow_deferral_provider._contract.file_cursor import FileCursor
from airflow_deferral_provider._triggerer.scheduler import Scheduler
from airflow_deferral_provider.testing import SensorRun, run_sensor

QUICK = {"task_id": "wait", "poke_interval": 0.1, "timeout": 60}


def unique(prefix="t"):
    return f"{prefix}{uuid.uuid4().hex[:12]}"


def make(sensor_class, **arguments):
    return sensor_class(**{**QUICK, **arguments})


def defer(sensor, **options):
    """A run of the sensor that has just deferred."""
    sensor.deferrable = True
    run = SensorRun(sensor, **options).start()
    assert run.state == "deferred", run.error
    return run


def succeeds(sensor, **options):
    run = run_sensor(sensor, **options)
    assert run.state == "success", repr(run.error)
    return run.value


def fails(sensor, **options):
    """The message of a failure that Airflow would retry."""
    run = run_sensor(sensor, **options)
    assert run.state == "failed", run.value
    assert type(run.error).__name__ not in ("AirflowSensorTimeout", "AirflowFailException"), repr(run.error)
    return str(run.error)


def is_absent(sensor, **options):
    """Whether one poke says "not yet"."""
    sensor.timeout, sensor.soft_fail = 0, True
    run = run_sensor(sensor, **options)
    assert run.state != "failed", repr(run.error)
    return run.state == "skipped"


async def first_event(trigger):
    async for event in trigger.run():
        return event.payload
    raise AssertionError("no event")


def watch(run):
    return asyncio.create_task(first_event(run.trigger()))


async def until(predicate, timeout=30):
    deadline = time.monotonic() + timeout
    while not predicate():
        assert time.monotonic() < deadline, "the state was never reached"
        await asyncio.sleep(0.01)
    await asyncio.sleep(0)  # a trigger that this state has woken runs before the test goes on


def on(*backends):
    """Runs a test on each of these backends."""
    cases = [pytest.param(backend, id=backend.__name__, marks=backend.marks) for backend in backends]
    return pytest.mark.parametrize("backend", cases, indirect=True)


def answered():
    """The last answers of the waits on this loop; empty until each has had one."""
    entries = [entry for group in Scheduler.current().groups.values() for entry in group.entries.values()]
    outcomes = [wait._last for entry in entries for wait in entry.waits]
    return outcomes if all(outcome and not outcome.is_fault for outcome in outcomes) else []


def arrivals_in(stored_cursor):
    cursor = FileCursor(3600, 1) if "folders" in stored_cursor else Cursor(0, 3600)
    cursor.restore(stored_cursor)
    return cursor.size
