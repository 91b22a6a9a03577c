"""`timeout_at` and `late_at`."""

from datetime import UTC, date, datetime, time, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pendulum
import pytest
import pytz
from airflow.decorators import task

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider.sensors import CheckSensor, deferrable
from airflow_deferral_provider.sources import Answer, LastingFault
from airflow_deferral_provider.testing import FakeClock, SensorRun, run_sensor
from tests.official import adopted
from tests.status.board import ANSWERS, BoardSensor

DAY = 86400


@pytest.fixture(autouse=True)
def nothing_comes():
    ANSWERS.clear()
    ANSWERS["*"] = Answer.not_yet("empty")


def in_berlin(kind=BoardSensor, dag=None, **arguments):
    with sdk.DAG(
        "d", schedule=None, start_date=pendulum.datetime(2026, 1, 1, tz="Europe/Berlin"), **dag or {}
    ):
        return kind(**{"task_id": "wait", "timeout": 7 * DAY, "poke_interval": 3000, **arguments})


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def run_of(sensor, due, starts_after=timedelta(minutes=1)):
    clock = FakeClock(due + starts_after)
    context = {"data_interval_end": due, "dag_run": SimpleNamespace(run_after=due)}
    run = run_sensor(sensor, clock=clock, logical_date=due, context=context)
    return run, datetime.fromtimestamp(round(clock.time()), UTC)


@pytest.mark.parametrize(
    ("given", "due", "expected"),
    [
        ("06:00", "2026-02-14 04:00", "2026-02-14 05:00"),
        ("06:00", "2026-02-14 05:01", "2026-02-15 05:00"),
        ("00:30", "2026-02-14 23:10", "2026-02-14 23:30"),  # it is the 15th there
        # The clocks skip from 02:00 to 03:00, at 01:00 UTC.
        ("06:00", "2026-03-28 22:00", "2026-03-29 04:00"),
        ("02:30", "2026-03-28 22:00", "2026-03-29 01:30"),
        ("02:30", "2026-03-29 01:00", "2026-03-29 01:30"),
        # They go back from 03:00 to 02:00, at 01:00 UTC.
        ("06:00", "2026-10-24 22:00", "2026-10-25 05:00"),
        ("02:30", "2026-10-24 22:00", "2026-10-25 00:30"),
        ("02:30", "2026-10-25 00:45", "2026-10-25 01:30"),
        ("02:30", "2026-10-25 01:45", "2026-10-26 01:30"),
        *[
            (same, "2026-02-14 04:00", "2026-02-14 17:00")
            for same in (
                *(" 18:00 ", "18:00:00", "6pm", "6 PM", "6:00 p.m.", "17:00 UTC", "17:00Z", "12:00 -05:00"),
                *("12:00 America/New_York", "{{ ds }} 18:00", "2026-02-14T17:00:00+00:00", "20260214T180000"),
                "{{ data_interval_end + macros.timedelta(hours=13) }}",
                *(time(18), time(17, tzinfo=UTC), time(12, tzinfo=pytz.timezone("America/New_York"))),
                *(datetime(2026, 2, 14, 18), datetime(2026, 2, 14, 12, tzinfo=ZoneInfo("America/New_York"))),
            )
        ],
    ],
)
def test_what_a_value_means(given, due, expected):
    run, ended = run_of(in_berlin(timeout_at=given, deferrable=True), utc(due))
    assert (type(run.error), ended) == (sdk.AirflowSensorTimeout, utc(expected))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("2026-02-14", "the start of that day or its end"),
        (date(2026, 2, 14), "the start of that day or its end"),
        ("6", "a time of day or a duration"),
        (600, "a time of day or a duration"),
        ("01/02/2026 06:00", "the day or the month first"),
        ("06:00 CST", "has the zone CST"),
        ("06:00 UTC+1", "has the zone UTC"),
        ("24:00", "is no time of day such as"),
        ("18:00 pm", "is no time of day such as"),
        ("06:00 Europe/Atlantis", "has the zone Europe/Atlantis"),
        (timedelta(hours=6), "is a duration"),
        (" ", "needs a value"),
    ],
)
@pytest.mark.parametrize("name", ["timeout_at", "late_at"])
def test_a_value_without_one_meaning_is_refused_when_the_dag_is_parsed(name, given, cause):
    with pytest.raises(LastingFault, match=f"{name} .*{cause}"):
        in_berlin(**{name: given})


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("{{ ds }} 02:30", "show twice"),
        ("{{ ds }} 02:30 Europe/Paris", "show twice"),
        ("{{ ds }}", "start of that day"),
        ("{{ none }}", "needs a value"),
    ],
)
@pytest.mark.parametrize("native", [False, True])
def test_what_a_template_gives_is_refused_when_the_task_starts(given, cause, native):
    sensor = in_berlin(timeout_at=given, dag={"render_template_as_native_obj": native})
    run, _ = run_of(sensor, utc("2026-10-25 00:00"))
    assert (run.state, cause in str(run.error)) == ("failed", True)


class InHouse(sdk.BaseSensorOperator):
    template_fields = ["path"]
    path = "a"

    def poke(self, context):
        return False


@deferrable
class Decorated(InHouse):
    pass


def a_function(**arguments):
    return task.deferrable_sensor(lambda: False, **arguments)().operator


KINDS = [
    (BoardSensor, {}),
    (BoardSensor, {"mode": "reschedule"}),
    (BoardSensor, {"deferrable": True}),
    (CheckSensor, {"check": list, "deferrable": True}),
    (deferrable(InHouse), {}),
    (Decorated, {"mode": "reschedule"}),
    (a_function, {}),
]
DUE = utc("2026-02-14 04:00")


@pytest.mark.parametrize(("kind", "arguments"), KINDS)
@pytest.mark.parametrize("queued_for", [1, 50])
def test_the_deadline_does_not_move_with_the_start(kind, arguments, queued_for):
    sensor = in_berlin(kind, timeout_at="{{ 3 + 3 }}:00", **arguments)
    run, ended = run_of(sensor, DUE, timedelta(minutes=queued_for))
    assert (type(run.error), ended) == (sdk.AirflowSensorTimeout, utc("2026-02-14 05:00"))
    assert InHouse.template_fields == ["path"]


@pytest.mark.parametrize(("kind", "arguments"), KINDS)
def test_in_a_backfill_it_pokes_once_and_ends(kind, arguments):
    run, _ = run_of(in_berlin(kind, timeout_at="06:00", **arguments), DUE, timedelta(days=30))
    assert (type(run.error), run.worker_runs) == (sdk.AirflowSensorTimeout, 1)


def test_in_a_backfill_what_is_there_counts():
    ANSWERS["*"] = Answer.found(7)
    assert run_of(in_berlin(timeout_at="06:00"), DUE, timedelta(days=30))[0].value == 7


@pytest.mark.parametrize(("seconds", "late", "end"), [(600, "04:06", "04:11"), (DAY, "04:30", "05:00")])
@pytest.mark.parametrize("is_deferred", [False, True])
def test_the_earlier_limit_holds(seconds, late, end, is_deferred, logs):
    calls = []
    limits = {"timeout": seconds, "late_after": seconds / 2, "timeout_at": "06:00", "late_at": "05:30"}
    run, ended = run_of(in_berlin(**limits, on_late_callback=calls.append, deferrable=is_deferred), DUE)
    late, end = f"2026-02-14 {late}", f"2026-02-14 {end}"
    assert (ended, len(calls), run.status["late_at"]) == (utc(end), 1, utc(late).timestamp())
    assert logs.at()[0].endswith(f"The wait is late at {late} UTC, and times out at {end} UTC.")
    assert f"Late after {(utc(late) - DUE).seconds - 60} s" in logs.warnings[0]


def test_a_mapped_task_may_have_a_time_for_each_instance():
    sensor = in_berlin(lambda **given: BoardSensor.partial(**given).expand(timeout_at=["06:00", "07:00"]))
    run = SensorRun(sensor, item={"timeout_at": "07:00"}, logical_date=DUE, clock=FakeClock(DUE)).finish()
    assert run.status["deadline"] == utc("2026-02-14 06:00").timestamp()


def test_a_time_may_come_from_another_task():
    def sensor_after_a_task(**given):
        return BoardSensor(timeout_at=task(lambda: None, task_id="deadline")(), **given)

    sensor = in_berlin(sensor_after_a_task)
    run = run_sensor(sensor, results={"deadline": "07:00"}, logical_date=DUE, clock=FakeClock(DUE))
    assert (sensor.upstream_task_ids, run.status["deadline"]) == (
        {"deadline"},
        utc("2026-02-14 06:00").timestamp(),
    )


def test_a_mode_that_could_not_keep_a_limit_refuses_it():
    class Killable(InHouse):
        def on_kill(self):
            pass

    with pytest.raises(ValueError, match="In reschedule mode a task cannot remember"):
        in_berlin(late_at="05:30", mode="reschedule")
    with pytest.raises(ValueError, match=r"timeout_at needs a sensor that defers.*on_kill"):
        in_berlin(deferrable(Killable), timeout_at="06:00")


class WithTheSameNames(InHouse):
    template_fields = property(lambda self: ())

    def __init__(self, **kwargs):
        self.timeout_at, self.continue_on_timeout, self.late_after = 18, True, "soon"
        super().__init__(**kwargs)

    @property
    def late_at(self):
        return "never"


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_sensors_own_attributes_of_these_names_are_left_to_it(by_hand, configure):
    configure(adopt_sensors="*")
    sensor = in_berlin(deferrable(WithTheSameNames) if by_hand else WithTheSameNames, timeout=6000)
    run, ended = run_of(adopted(sensor), DUE)
    assert (type(run.error), ended, sensor.timeout_at) == (
        sdk.AirflowSensorTimeout,
        utc("2026-02-14 05:41"),
        18,
    )
    assert run.triggers


def test_adoption_adds_no_template_field(configure):
    class Plain(sdk.BaseSensorOperator):
        pass

    configure(adopt_sensors="*")
    assert list(adopted(in_berlin(Plain)).template_fields) == []


def test_a_late_time_that_comes_after_the_deadline_is_warned_of(logs):
    run_of(in_berlin(late_at="05:30", timeout_at="06:00"), utc("2026-02-14 04:40"))
    assert logs.warnings == [
        "late_at comes to 2026-02-15 04:30 UTC, so the wait will time out before it is late."
    ]
