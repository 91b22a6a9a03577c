import time
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from airflow_deferral_provider._airflow.sdk import AirflowSensorTimeout
from airflow_deferral_provider._backends.clock import ClockSource
from airflow_deferral_provider.sensors import DateTimeSensor
from airflow_deferral_provider.testing import FakeClock, SensorRun
from tests.support import defer, fails, make, succeeds, until, watch

BERLIN = ZoneInfo("Europe/Berlin")


@pytest.fixture
def checks(monkeypatch):
    made, check = [], ClockSource.check
    monkeypatch.setattr(ClockSource, "check", lambda *args: made.append(1) or check(*args))
    return made


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("2024-01-31T07:00:00+01:00", "2024-01-31T06:00:00+00:00"),
        ("2024-01-31 06:00:00+00:00\n", "2024-01-31T06:00:00+00:00"),
        ("2024-01-31 06:00", "2024-01-31T06:00:00+00:00"),
        ("2024-01-31 6:00", "2024-01-31T06:00:00+00:00"),
        ("2024-01-31 06:00:00 UTC", "2024-01-31T06:00:00+00:00"),
        ("2024-01-31T06:00:00.5 GMT", "2024-01-31T06:00:00.500000+00:00"),
        ("2024-01-31 07:00:00 +01:00", "2024-01-31T06:00:00+00:00"),
        ("2024-01-31 1:00 -0500", "2024-01-31T06:00:00+00:00"),
        ("2024-01-31", "2024-01-31T00:00:00+00:00"),
        (20240131, "2024-01-31T00:00:00+00:00"),
        (date(2024, 1, 31), "2024-01-31T00:00:00+00:00"),
        (datetime(2024, 1, 31, 6), "2024-01-31T06:00:00+00:00"),
        (datetime(2023, 10, 29, 2, 30, tzinfo=BERLIN), "2023-10-29T00:30:00+00:00"),
        (datetime(2023, 10, 29, 2, 30, tzinfo=BERLIN, fold=1), "2023-10-29T01:30:00+00:00"),
    ],
)
def test_a_past_target_is_returned_in_utc(target, expected, mode):
    assert succeeds(make(DateTimeSensor, target_time=target, **mode), on_wait=pytest.fail) == expected


@pytest.mark.parametrize(
    "target", ["01/02/2024", "2024-01-31 06:00 CST", "P1D", "2024-13-01", 1.5, ["2024-01-31"]]
)
def test_what_is_no_instant_is_refused(target):
    assert "target_time must be" in fails(make(DateTimeSensor, target_time=target))


def test_the_wait_ends_at_the_target_without_polling(mode, checks):
    target = datetime.now(UTC) + timedelta(seconds=1.5)
    assert (
        succeeds(make(DateTimeSensor, target_time=target, poke_interval=3600, **mode)) == target.isoformat()
    )
    assert time.time() >= target.timestamp()
    assert len(checks) <= 4


async def test_the_trigger_follows_a_clock_that_is_set(wall_clock, checks):
    run = defer(make(DateTimeSensor, target_time=datetime.now(UTC) + timedelta(hours=1), timeout=7200))
    event = watch(run)
    await until(lambda: len(checks) == 2)
    wall_clock.advance(3600)
    assert run.resume(await event).state == "success"


def test_a_target_after_the_timeout_times_out_even_if_the_worker_resumes_late(wall_clock, logs):
    sensor = make(DateTimeSensor, target_time=datetime.now(UTC) + timedelta(seconds=90), deferrable=True)
    run = SensorRun(sensor).start()
    assert "after the timeout" in logs.warnings[0]
    wall_clock.advance(100)
    assert isinstance(run.finish().error, AirflowSensorTimeout)


def test_a_bare_time_is_on_todays_date_and_says_so(logs):
    before = datetime.now(UTC).date()
    found = succeeds(make(DateTimeSensor, target_time="00:00"), on_wait=pytest.fail)
    assert found in [f"{day}T00:00:00+00:00" for day in (before, datetime.now(UTC).date())]
    [warning] = logs.warnings
    assert f"has no date, so it is read as {found[:10]} 00:00 UTC" in warning


def test_a_time_without_a_date_does_not_move_at_midnight(mode):
    clock = FakeClock(datetime(2026, 3, 28, 22, tzinfo=UTC))
    sensor = make(DateTimeSensor, target_time="23:59", timeout=86400, **mode)
    assert (
        succeeds(sensor, clock=clock, on_wait=lambda: clock.advance(3 * 3600)) == "2026-03-28T23:59:00+00:00"
    )
