from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from airflow.decorators import task
from airflow.providers.common.compat.notifier import BaseNotifier

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._worker import lateness
from airflow_deferral_provider.sensors import CheckSensor, TimeDeltaSensor, deferrable
from airflow_deferral_provider.sources import Answer, LastingFault, PassingFault
from airflow_deferral_provider.testing import FakeClock, run_sensor
from tests.official import official
from tests.status.board import ANSWERS, BoardSensor

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


def late_sensors(**arguments):
    with sdk.DAG("late"):
        arguments |= {"timeout": 3000, "late_after": timedelta(seconds=250)}
        return {
            "poke": BoardSensor(task_id="a", poke_interval=1000, **arguments),
            "deferred": BoardSensor(task_id="b", deferrable=True, mode="reschedule", **arguments),
            "check": CheckSensor(task_id="c", check=list, deferrable=True, **arguments),
            "time": TimeDeltaSensor(task_id="d", delta=timedelta(days=1), deferrable=True, **arguments),
            "adopted": task.deferrable_sensor(lambda: False, task_id="e", **arguments)().operator,
        }


@pytest.mark.parametrize(
    ("kind", "answer"),
    [
        ("poke", "empty"),
        ("deferred", "empty"),
        ("check", "the check is false; the value is []"),
        ("time", "not yet"),
        ("adopted", "not yet"),
    ],
)
def test_the_callbacks_run_once_and_on_time_and_the_wait_goes_on(kind, answer, logs, monkeypatch):
    clock, calls, metrics = FakeClock(NOON), [], []
    monkeypatch.setattr(lateness, "Stats", SimpleNamespace(incr=lambda name, tags: metrics.append(name)))

    def waited():
        return round(clock.time() - NOON.timestamp())

    def skips(context):
        raise sdk.AirflowSkipException("not for a callback to say")

    callbacks = [
        skips,
        lambda context: calls.append((waited(), context["ds"], context["last_answer"])),
        lambda context, last_answer: calls.append(last_answer),
    ]
    context = {"ds": "day", "logical_date": NOON, "data_interval_end": NOON}
    run = run_sensor(late_sensors(on_late_callback=callbacks)[kind], clock=clock, context=context)
    assert (calls, metrics) == ([(250, "day", answer), answer], ["deferral.late"])
    assert (type(run.error), waited()) == (sdk.AirflowSensorTimeout, 3000)
    assert logs.at("ERROR") == ["on_late_callback failed. The wait goes on."]


def test_a_wait_that_is_over_when_it_would_turn_late_is_not_late():
    clock, calls = FakeClock(NOON), []
    ANSWERS["*"] = lambda: Answer.found() if clock.time() >= NOON.timestamp() + 250 else Answer.not_yet()
    run = run_sensor(late_sensors(on_late_callback=calls.append)["poke"], clock=clock)
    assert (run.state, calls) == ("success", [])


def test_a_notifier_gets_the_answer_in_its_templates_even_in_an_outage():
    sent = []

    class Pager(BaseNotifier):
        template_fields = ("text",)

        def __init__(self, text):
            super().__init__()
            self.text = text

        def notify(self, context):
            sent.append(self.text)

    ANSWERS["*"] = PassingFault("refused")
    sensor = late_sensors(on_late_callback=Pager("{{ awaited }}: {{ last_answer }}"))["deferred"]
    run_sensor(sensor, clock=FakeClock(), context={"dag": sensor.dag})
    assert sent == ['{"name": "a"}: no answer: refused']


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"late_after": 60, "mode": "reschedule"}, "In reschedule mode a task cannot remember"),
        ({"late_after": "1h"}, "late_after must be a positive timedelta or number"),
        ({"late_after": 60, "on_late_callback": [print, "slack"]}, "must be a function or a list"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises((ValueError, LastingFault), match=message):
        BoardSensor(**arguments)


def test_a_callback_that_nothing_would_call_is_warned_of(logs):
    run_sensor(BoardSensor(on_late_callback=print), clock=FakeClock())
    assert logs.warnings == ["on_late_callback will not be called, since there is no late_after or late_at."]


class Alert:
    """A class stands for one instance of it."""

    calls = []

    def __call__(self, context):
        self.calls.append(context["awaited"])


@pytest.fixture
def alerts(configure):
    configure(late_after=250, on_late_callback=f'"{__name__}.Alert"  # for all')
    yield Alert.calls
    Alert.calls.clear()


def run_of(kind, **arguments):
    with sdk.DAG("late"):
        given = {"task_id": "a", "timeout": 2000, **arguments}
        sensor = {
            "ours": lambda: BoardSensor(deferrable="mode" not in given, **given),
            "time": lambda: TimeDeltaSensor(delta=timedelta(days=1), deferrable=True, **given),
            "adopted": lambda: task.deferrable_sensor(lambda: False, **given)().operator,
            "official time": lambda: deferrable(official("DateTimeSensor"))(
                target_time="2999-01-01", **given
            ),
        }[kind]()
    return run_sensor(sensor, clock=FakeClock(NOON))


@pytest.mark.parametrize(
    ("kind", "arguments", "late_after", "calls"),
    [
        ("ours", {}, 250, 1),
        ("ours", {"mode": "poke"}, 250, 1),
        ("adopted", {}, 250, 1),
        ("ours", {"mode": "reschedule"}, 250, 0),
        ("ours", {"late_after": 900}, 900, 1),
        ("ours", {"late_at": "2026-03-01 12:20"}, 1200, 1),
        ("ours", {"on_late_callback": print}, 250, 0),
        ("ours", {"on_late_callback": []}, 250, 0),
        ("time", {}, None, 0),
        ("official time", {}, None, 0),
        ("time", {"late_after": 900}, 900, 1),
    ],
)
def test_the_deployment_has_defaults(alerts, kind, arguments, late_after, calls):
    late_at = run_of(kind, **arguments).status.get("late_at")
    assert (late_at and late_at - NOON.timestamp(), len(alerts)) == (late_after, calls)


def test_a_default_with_no_callback_starts_no_worker(configure):
    configure(late_after=250)
    run = run_of("ours")
    assert (run.worker_runs, run.status["late_at"]) == (2, NOON.timestamp() + 250)


@pytest.mark.parametrize("path", ["no_such_module.alert", "os.sep", "not a path"])
def test_a_default_callback_that_cannot_be_loaded_ends_no_wait(configure, logs, path):
    configure(late_after=250, on_late_callback=path)
    assert type(run_of("ours").error) is sdk.AirflowSensorTimeout
    assert logs.at("ERROR") == ["[deferral] on_late_callback cannot be loaded. The wait goes on."]
