from datetime import UTC, datetime, time, timedelta, timezone
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pendulum
import pytest
import pytz

from airflow_deferral_provider._airflow.sdk import DAG, AirflowSensorTimeout
from airflow_deferral_provider.sensors import TimeDeltaSensor, TimeSensor
from airflow_deferral_provider.testing import FakeClock, run_sensor
from tests.support import defer, fails, make, succeeds

EVENING = datetime(2026, 3, 28, 22, tzinfo=UTC)
HOUR = timedelta(hours=1)


def at_time(target_time, zone="UTC", **arguments):
    dag = DAG("d", schedule=None, start_date=pendulum.datetime(2020, 1, 1, tz=zone))
    return make(TimeSensor, **{"target_time": target_time, "dag": dag, "timeout": 86400, **arguments})


@pytest.mark.parametrize(
    ("zone", "start", "expected"),
    [
        ("UTC", EVENING - 20 * HOUR, "2026-03-28T06:30:00+00:00"),
        ("UTC", EVENING, "2026-03-28T06:30:00+00:00"),
        # It is already the next day there, and the clocks go forward that night.
        ("Europe/Berlin", EVENING + 1.5 * HOUR, "2026-03-29T04:30:00+00:00"),
    ],
)
def test_a_time_of_day_is_on_the_day_of_the_first_run_in_the_dags_zone(mode, zone, start, expected):
    clock = FakeClock(start)
    assert succeeds(at_time(time(6, 30), zone, **mode), clock=clock) == expected
    assert clock.time() == pytest.approx(max(start, datetime.fromisoformat(expected)).timestamp(), abs=1)


def test_a_resume_after_midnight_does_not_move_the_target():
    clock = FakeClock(EVENING)
    run = defer(at_time(time(23, 59)), clock=clock)
    event = run.run_trigger()
    clock.advance(600)
    assert run.resume(event).value == "2026-03-28T23:59:00+00:00"


def test_nor_does_a_reschedule():
    clock = FakeClock(EVENING)
    sensor = at_time(time(23, 59), mode="reschedule")
    assert (
        succeeds(sensor, clock=clock, on_wait=lambda: clock.advance(3 * 3600)) == "2026-03-28T23:59:00+00:00"
    )


def test_timeout_applies(mode):
    context = {"data_interval_end": EVENING}
    for sensor in (
        at_time(time(23), timeout=60, **mode),
        make(TimeDeltaSensor, delta=HOUR, timeout=60, **mode),
    ):
        assert isinstance(
            run_sensor(sensor, clock=FakeClock(EVENING), context=context).error, AirflowSensorTimeout
        )


@pytest.mark.parametrize("delta", [HOUR, pendulum.duration(hours=1), 60, "{{ 6 * 10 }}", " 60\n"])
def test_a_delta_counts_from_the_end_of_the_data_interval_or_from_run_after(mode, delta):
    run = SimpleNamespace(run_after=EVENING)
    for context in (
        {"data_interval_end": pendulum.instance(EVENING)},
        {"data_interval_end": None, "dag_run": run},
    ):
        sensor, clock = make(TimeDeltaSensor, delta=delta, timeout=7200, **mode), FakeClock(EVENING)
        assert succeeds(sensor, clock=clock, context=context) == "2026-03-28T23:00:00+00:00"
        assert clock.time() == pytest.approx((EVENING + HOUR).timestamp(), abs=1)


@pytest.mark.parametrize("delta", ["", "an hour", None, 10**20])
def test_a_bad_delta_is_named(delta):
    assert "delta must be a timedelta" in fails(
        make(TimeDeltaSensor, delta=delta), context={"data_interval_end": EVENING}
    )


def test_a_bad_time_is_refused_when_the_dag_is_parsed():
    with pytest.raises(Exception, match="target_time must be a time"):
        at_time(EVENING)


@pytest.mark.parametrize("zone", [ZoneInfo("Asia/Tokyo"), pytz.timezone("Asia/Tokyo"), timezone(9 * HOUR)])
def test_a_zone_in_the_time_outranks_the_dags(mode, zone):
    sensor = at_time(time(8, 30, tzinfo=zone), "Europe/Berlin", **mode)
    assert succeeds(sensor, clock=FakeClock(EVENING)) == "2026-03-28T23:30:00+00:00"


@pytest.mark.parametrize(("zone", "hour"), [(None, 22), (ZoneInfo("Asia/Tokyo"), 7)])
def test_a_target_that_each_parse_works_out_anew_is_kept_for_the_try(zone, hour):
    run = defer(at_time(time(hour, 1, tzinfo=zone)), clock=FakeClock(EVENING))
    run.sensor.target_time = time(hour, 2, tzinfo=zone)
    assert run.finish().value == "2026-03-28T22:01:00+00:00"
