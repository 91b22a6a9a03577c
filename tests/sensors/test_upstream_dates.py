"""What ExternalTaskSensor makes of its arguments. tests/e2e/test_external_task.py has it wait."""

import math
import pkgutil
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pendulum
import pytest
from airflow.timetables.base import Timetable
from airflow.timetables.events import EventsTimetable
from airflow.timetables.interval import CronDataIntervalTimetable, DeltaDataIntervalTimetable
from airflow.timetables.trigger import CronTriggerTimetable
from dateutil.relativedelta import relativedelta
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_deferral_provider._airflow import timetables
from airflow_deferral_provider._airflow.external_task import OfficialSensor
from airflow_deferral_provider._airflow.sdk import DAG
from airflow_deferral_provider._backends.external_task import verdict
from airflow_deferral_provider._backends.external_task.runs import LastCheck, Runs
from airflow_deferral_provider.sensors import ExternalTaskSensor
from airflow_deferral_provider.testing import FakeDag
from tests.support import defer, fails, make
from tests.versions import AIRFLOW

BERLIN = "Europe/Berlin"
HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def utc(text):
    return pendulum.instance(datetime.fromisoformat(text).replace(tzinfo=UTC))


def sensor(zone="UTC", schedule=None, **arguments):
    dag = DAG("down", schedule=schedule, start_date=pendulum.datetime(2020, 1, 1, tz=zone))
    return make(ExternalTaskSensor, **{"external_dag_id": "up", "dag": dag, **arguments})


def dates(logical_date, zone="UTC", **arguments):
    waiting = sensor(zone, **arguments)
    waiting.read_context({"logical_date": logical_date, "ds": "today"}, logical_date)
    return [datetime.fromisoformat(date) for date in waiting.condition()["dates"]]


@pytest.mark.parametrize(
    ("zone", "schedule", "logical_date", "expected"),
    [
        ("UTC", "0 5 * * *", "2026-02-14 12:00", "2026-02-14 05:00"),
        ("UTC", "0 5 * * *\n", "2026-02-14 05:00", "2026-02-14 05:00"),
        ("UTC", "0 5 * * *", "2026-02-14 04:59:59.999999", "2026-02-13 05:00"),
        ("UTC", "@monthly", "2026-02-14 12:00", "2026-02-01"),
        ("UTC", "0 0 29 2 *", "2027-02-14 12:00", "2024-02-29"),
        # Berlin's clocks go forward on 29 March 2026, and back on 25 October.
        (BERLIN, "0 5 * * *", "2026-03-28 12:00", "2026-03-28 04:00"),
        (BERLIN, "0 5 * * *", "2026-03-29 03:00", "2026-03-29 03:00"),
        (BERLIN, "0 5 * * *", "2026-10-25 03:30", "2026-10-24 03:00"),
        (BERLIN, "0 5 * * *", "2026-10-25 04:00", "2026-10-25 04:00"),
        ("UTC", CronDataIntervalTimetable("0 5 * * *", BERLIN), "2026-03-29 12:00", "2026-03-29 03:00"),
        (
            "UTC",
            CronTriggerTimetable("0 5 * * *", timezone="UTC", interval=3 * HOUR),
            "2026-02-14 03:00",
            "2026-02-14 02:00",
        ),
        ("UTC", EventsTimetable([utc("2025-06-01"), utc("2026-06-01")]), "2026-02-14 12:00", "2025-06-01"),
    ],
)
def test_a_schedule_gives_its_latest_run(zone, schedule, logical_date, expected):
    assert dates(utc(logical_date), zone, external_schedule=schedule) == [utc(expected)]


def test_a_timetable_of_the_sdk_and_a_delta_go_with_a_schedule():
    kind = (
        pkgutil.resolve_name("airflow.sdk:CronTriggerTimetable")
        if AIRFLOW >= (3, 2)
        else CronTriggerTimetable
    )
    schedule = kind("0 5 * * *", timezone=BERLIN)
    assert dates(utc("2026-02-14 12:00"), external_schedule=schedule, execution_delta=DAY) == [
        utc("2026-02-13 04:00")
    ]


@pytest.mark.parametrize(
    ("zone", "midnight", "runs"),
    [
        ("UTC", "2026-03-30", 24),
        (BERLIN, "2026-03-28 23:00", 24),
        (BERLIN, "2026-03-29 22:00", 23),
        (BERLIN, "2026-10-25 23:00", 25),
    ],
)
def test_a_window_of_a_day_has_that_days_hourly_runs(zone, midnight, runs):
    found = dates(utc(midnight), zone, external_schedule="0 * * * *", external_window=DAY)
    assert found == [utc(midnight) - n * HOUR for n in reversed(range(runs))]


@pytest.mark.parametrize("start", ["2026-03-27", "2026-10-23"])
@pytest.mark.parametrize("ours", ["0 0 * * *", "30 2 * * *", "0 3 * * *", "30 3 * * *"])
@pytest.mark.parametrize("theirs", ["0 * * * *", "30 2 * * *", "15 */2 * * *"])
def test_a_daily_dags_windows_hold_each_of_the_schedulers_runs_once(start, ours, theirs):
    def scheduled(cron, count):
        return list(
            islice(timetables.logical_dates(timetables.from_cron(cron, BERLIN), utc(start) - DAY), count)
        )

    days, upstream = scheduled(ours, 6)[1:], scheduled(theirs, 200)
    for before, day in pairwise(days):
        found = dates(day, BERLIN, schedule=ours, external_schedule=theirs, external_window=DAY)
        assert found == [date for date in upstream if before < date <= day]
        assert dates(day, BERLIN, external_schedule=theirs) == [max(date for date in upstream if date <= day)]


@pytest.mark.parametrize("zone", [BERLIN, "America/New_York"])
@pytest.mark.parametrize(
    ("cron", "delta"),
    [
        *((f"{time} * * *", DAY) for time in ("0 2", "30 2", "0 3", "30 3", "0 6")),
        ("0 2 * * 0", 7 * DAY),
        ("0 3 * * 0", 7 * DAY),
        ("0 0 1 * *", pendulum.duration(months=1)),
        ("0 0 1 * *", relativedelta(months=1)),
    ],
)
def test_a_delta_of_one_period_gives_the_run_before_when_the_clocks_change(zone, cron, delta):
    runs = list(islice(timetables.logical_dates(timetables.from_cron(cron, zone), utc("2026-02-01")), 60))
    for before, run in pairwise(runs):
        assert dates(run, zone, schedule=cron, external_schedule=cron, execution_delta=delta) == [before]
        assert dates(before, zone, schedule=cron, external_schedule=cron, execution_delta=-delta) == [run]


def test_execution_date_fn_gets_what_it_names():
    now = utc("2026-02-14 12:00")
    for function in (
        lambda date: date - DAY,
        lambda logical_date, ds: (logical_date - DAY,) * len(ds),
        lambda date, context: [context["logical_date"].in_timezone(BERLIN) - DAY],
        lambda date, **values: date - DAY if values["ds"] else None,
    ):
        assert dates(now, execution_date_fn=function) == [now - DAY]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"external_task_id": "a", "external_task_ids": ["b"]}, "only one of external_task_id and"),
        ({"external_task_ids": ["a"], "external_task_group_id": "g"}, "only one of external_task_ids and"),
        ({"execution_delta": DAY, "execution_date_fn": str}, "only one of execution_delta and"),
        ({"failed_states": ["success"]}, "appears twice"),
        ({"allowed_states": ["skipped"]}, "'skipped' is no state of a DAG run"),
        ({"external_task_id": "a", "failed_states": ["FAILED"]}, "'FAILED' is no state of a task"),
    ],
)
def test_it_refuses_what_the_official_sensor_does_with_the_same_error(arguments, message):
    with pytest.raises(Exception, match=message) as ours:
        sensor(**arguments)
    with pytest.raises(ours.type):
        make(OfficialSensor, external_dag_id="up", **arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"external_schedule": "daily at five"}, "must be a cron string or a timetable"),
        ({"external_schedule": DAY}, "must be a cron string or a timetable"),
        ({"external_schedule": "@daily", "execution_date_fn": str}, "only one of external_schedule"),
        ({"external_window": DAY}, "needs external_schedule"),
        ({"external_schedule": "@daily", "external_window": 24}, "must be a positive timedelta"),
    ],
)
def test_a_bad_schedule_is_refused_when_the_dag_is_parsed(arguments, message):
    with pytest.raises(Exception, match=message):
        sensor(**arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"external_task_ids": ["a", "a "]}, "must name each task once"),
        ({"external_task_id": "{{ '' }}"}, "external_task_id needs a value"),
        ({"external_dag_id": "{{ None }}"}, "external_dag_id needs a value"),
        ({"execution_date_fn": lambda date: None}, "needs a value"),
        ({"execution_date_fn": lambda date: 1 / 0}, "division by zero"),
        ({"external_schedule": DeltaDataIntervalTimetable(HOUR)}, "depend on when its DAG started"),
        ({"external_schedule": EventsTimetable([utc("2030-01-01")])}, "has no run at or before"),
        ({"external_schedule": "* * * * *", "external_window": 9999 * DAY}, "at most 1,000 runs"),
    ],
)
def test_a_mistake_fails_the_task_and_is_named(arguments, message):
    context = {"logical_date": utc("2026-02-14 12:00")}
    assert message in fails(sensor(soft_fail=True, **arguments), context=context, on_wait=pytest.fail)


@pytest.mark.slow
def test_it_keeps_its_link_and_its_edge_among_the_dag_dependencies():
    from airflow.serialization import serialized_objects

    serializer = getattr(serialized_objects, "DagSerialization", None) or serialized_objects.SerializedDAG
    stored = []
    for kind in (OfficialSensor, ExternalTaskSensor):
        with DAG("down", schedule=None) as dag:
            kind(task_id="wait", external_dag_id="up")
            kind.partial(task_id="mapped", external_dag_id="other").expand(external_task_id=["a", "b"])
        dumped = serializer.to_dict(dag)["dag"]
        links = [task["__var"]["_operator_extra_links"] for task in dumped["tasks"]]
        stored.append((dumped["dag_dependencies"], links))
    assert stored[0] == stored[1]
    assert "up" in [edge["source"] for edge in stored[1][0]]


@settings(max_examples=200)
@given(st.sets(st.integers(-50, 50).filter(bool)) | st.just(set(range(500, 9000))), st.booleans())
def test_the_nearest_run_is_found_in_few_steps(offsets, only_later):
    date = datetime(2026, 2, 14, tzinfo=ZoneInfo("UTC"))
    runs, steps = sorted(date + n * HOUR for n in offsets if n > 0 or not only_later), []

    def date_before(moment):
        steps.append(moment)
        return next((run for run in reversed(runs) if run < moment), None)

    found = Runs(SimpleNamespace(date_before=date_before), [date], LastCheck("running")).nearest(date)
    assert found == min(runs, key=lambda run: abs(run - date), default=None)
    assert len(steps) < 40


@pytest.mark.parametrize(
    ("date", "delta", "expected"),
    [
        ("2026-03-29 04:00", DAY, "2026-03-28 05:00"),
        ("2026-03-28 05:00", -DAY, "2026-03-29 04:00"),
        ("2026-10-24 04:00", -DAY, "2026-10-25 05:00"),
        ("2026-03-29 04:00", 7 * DAY, "2026-03-22 05:00"),
        ("2026-03-29 04:00", -HOUR, "2026-03-29 04:00"),
    ],
)
def test_with_a_schedule_the_days_of_a_delta_are_calendar_days(date, delta, expected):
    assert dates(utc(date), BERLIN, external_schedule="0 6 * * *", execution_delta=delta) == [utc(expected)]


def timetables_without_dates():
    asset = pkgutil.resolve_name("airflow.sdk:Asset" if AIRFLOW >= (3, 0) else "airflow.datasets:Dataset")
    schedules = [None, "@once", "@continuous", [asset("orders")]]
    if AIRFLOW >= (3, 2):
        schedules.append(pkgutil.resolve_name("airflow.sdk:CronPartitionTimetable")("@daily", timezone="UTC"))
    options = {"start_date": utc("2020-01-01"), "max_active_runs": 1}
    return [DAG("up", schedule=schedule, **options).timetable for schedule in schedules]


@pytest.mark.parametrize("timetable", timetables_without_dates(), ids=lambda each: type(each).__name__)
def test_a_timetable_whose_runs_have_no_dates_is_refused(timetable):
    with pytest.raises(Exception, match="must have logical dates"):
        sensor(external_schedule=timetable, external_window=DAY)


def test_so_is_one_that_never_runs_though_an_empty_window_is_not():
    class ByHand(Timetable):
        def next_dagrun_info(self, **_):
            return None

    with pytest.raises(Exception, match="has no runs"):
        dates(utc("2026-02-15"), external_schedule=ByHand(), external_window=DAY)
    assert dates(utc("2026-02-15"), external_schedule="0 5 * * MON", external_window=DAY) == []


@pytest.mark.parametrize(
    ("arguments", "seconds"), [({"execution_date_fn": lambda date: date}, 300), ({}, 1800)]
)
def test_a_worker_asks_an_execution_date_fn_again_every_five_minutes(arguments, seconds):
    run = defer(sensor(**arguments, timeout=1800), upstream=FakeDag("up"))
    assert run.pause.timeout.total_seconds() == pytest.approx(seconds + 10, abs=5)


@pytest.mark.parametrize(
    ("missing", "failed", "most"), [({617}, [], 1), ({617}, ["failed"], 11), ({3, 900}, [], 11)]
)
def test_a_thousand_runs_of_which_few_are_missing_take_few_calls(missing, failed, most):
    awaited, calls = [utc("2026-01-01") + n * HOUR for n in range(1000)], []
    there = {date for n, date in enumerate(awaited) if n not in missing}

    def count_runs(dates, state=None):
        calls.append(math.ceil(len(dates) / 100))
        return len(there.intersection(dates)) * (state in (None, "success"))

    condition = {"dag_id": "up", "task_ids": [], "group_id": None, "allowed": ["success"], "skipped": []}

    def look(last):
        calls.clear()
        runs = Runs(SimpleNamespace(count_runs=count_runs), awaited, last)
        return verdict.on(runs, condition | {"failed": failed}, on_worker=False), runs.for_the_next_check()

    first, last = look(LastCheck())
    assert f"{awaited[min(missing)]:%Y-%m-%d %H:%M}" in first.note
    assert (look(last)[0], sum(calls)) == (first, most)
    there.update(awaited)
    assert look(last)[0].kind == "allowed"
