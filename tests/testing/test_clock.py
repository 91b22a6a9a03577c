"""The clock and the settings of the harness that users test their sensors with."""

from datetime import UTC, datetime, timedelta

import pytest

from airflow_deferral_provider._airflow.sdk import AirflowSensorTimeout
from airflow_deferral_provider.sensors import CheckSensor, DateTimeSensor
from airflow_deferral_provider.testing import FakeClock, SensorRun, run_sensor
from tests import backends, checks
from tests.support import make, on


@on(backends.File)
def test_on_a_fake_clock_hours_pass_at_once(backend, mode):
    clock = FakeClock()
    began = clock.time()
    run = run_sensor(backend.sensor(**mode, timeout=6 * 3600, poke_interval=1800), clock=clock)
    assert isinstance(run.error, AirflowSensorTimeout)
    assert clock.time() - began == pytest.approx(6 * 3600)


def test_a_source_reads_the_same_clock(mode):
    then = datetime(2020, 1, 1, tzinfo=UTC)
    clock, target = FakeClock(then), then + timedelta(days=2)
    run = run_sensor(make(DateTimeSensor, target_time=target, timeout=10**6, **mode), clock=clock)
    assert run.value == target.isoformat()
    assert clock.time() == pytest.approx(target.timestamp(), abs=0.01)


@pytest.mark.parametrize("deferrable", [False, True])
def test_settings_reach_workers_and_triggers(deferrable):
    clock = FakeClock()
    began = clock.time()
    sensor = make(CheckSensor, check=checks.refuse, poke_interval=60, timeout=10**6, deferrable=deferrable)
    assert "gives no answer" in str(run_sensor(sensor, clock=clock, settings={"max_outage": 100}).error)
    assert clock.time() - began == pytest.approx(100)


@on(backends.File)
def test_an_unknown_setting_is_refused(backend):
    with pytest.raises((ValueError, TypeError), match="max_outtage"):
        SensorRun(backend.sensor(), settings={"max_outtage": 1})
