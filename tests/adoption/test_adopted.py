"""Sensors that are not ours, made to defer. Their pokes run in this process, as `testing` has it."""

import copy
import importlib
import itertools
import logging
import pickle
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from airflow import settings
from airflow.decorators import task

from airflow_deferral_provider._adoption.adopted import Adopted
from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._airflow.sdk import DAG, BaseSensorOperator, PokeReturnValue
from airflow_deferral_provider.sensors import FileSensor, deferrable
from airflow_deferral_provider.testing import FakeClock, SensorRun, run_sensor
from tests.versions import STANDARD

PythonSensor = importlib.import_module(f"{STANDARD}.sensors.python").PythonSensor
BashSensor = importlib.import_module(f"{STANDARD}.sensors.bash").BashSensor
airflows_base = sys.modules[BaseSensorOperator.__module__]


class Scripted(BaseSensorOperator):
    """Each poke gives what `now()` returns, or raises it."""

    template_fields = ("note",)

    def __init__(self, now, note="", **kwargs):
        super().__init__(**{"task_id": "wait", "poke_interval": 60, "timeout": 3600, **kwargs})
        self.now, self.note = now, note

    def poke(self, context):
        if isinstance(result := self.now(), BaseException):
            raise result
        if result:
            context["ti"].xcom_push(key="note", value=self.note)
        return result

    def execute(self, context):
        return [self.note, super().execute(context)]


@deferrable
class OldStyle(BaseSensorOperator):
    def __init__(self, **kwargs):
        super(OldStyle, self).__init__(**kwargs)  # noqa: UP008

    def poke(self, context):
        return False

    def execute(self, context):
        return super(OldStyle, self).execute(context)  # noqa: UP008


class OnDjango(BaseSensorOperator):
    def poke(self, context):
        return self.model.objects.defer("body").exists()

    def execute(self, context):
        return super().execute(context)


class SqsSensor(Scripted):
    pass


@airflows_base.poke_mode_only
class Stateful(BaseSensorOperator):
    pass


def warnings_in(logs):
    """Airflow 2 warns of any call of `super().execute()`, with or without this package."""
    return [line for line in logs.warnings if "cannot be called outside TaskInstance" not in line]


def never():
    return False


ENDINGS = [
    True,
    False,
    PokeReturnValue(True, {"rows": 3}),
    ValueError("bad"),
    sdk.AirflowException("failed"),
    sdk.AirflowFailException("for good"),
    sdk.AirflowSkipException("a holiday"),
    sdk.AirflowSensorTimeout("its own"),
    sdk.AirflowTaskTimeout("too slow"),
]
FLAGS = [{}, {"soft_fail": True}, {"silent_fail": True}, {"never_fail": True}]


def run_of(sensor_class, ending, at_once, clock, **arguments):
    """Of a sensor whose pokes give `ending`, from the first on or from the second."""
    pokes = itertools.count(at_once)
    sensor = sensor_class(now=lambda: ending if next(pokes) else False, note="{{ ds }}", **arguments)
    return run_sensor(sensor, context={"ds": "day"}, clock=clock)


@pytest.mark.parametrize(("ending", "at_once", "flags"), list(itertools.product(ENDINGS, [0, 1], FLAGS)))
def test_it_ends_as_airflows_own_loop_does(ending, at_once, flags):
    deferred = run_of(deferrable(Scripted), ending, at_once, FakeClock(), timeout=150, **flags)
    official = run_of(Scripted, ending, at_once, FakeClock(), timeout=150, **flags)

    assert (deferred.state, deferred.value) == (official.state, official.value)
    assert type(deferred.error) is type(official.error)


def test_it_has_the_result_and_the_xcoms_of_the_true_poke():
    run = run_of(deferrable(Scripted), PokeReturnValue(True, 3), 0, FakeClock())
    assert (run.state, run.value, run.xcoms["note"], run.worker_runs) == (
        "success",
        ["day", 3],
        "day",
        2,
    )


def test_a_healthy_six_hour_wait_starts_few_workers(logs):
    clock, looks = FakeClock(), []
    began = clock.time()
    run = SensorRun(deferrable(Scripted)(now=lambda: False, timeout=6 * 3600), clock=clock).start()
    while run.waiting:
        run.resume(run.run_trigger())
        looks.append(round((clock.time() - began) / 60))
    assert looks == [5, 15, 35, 75, 135, 195, 255, 315, 360]
    assert (run.worker_runs, type(run.error), warnings_in(logs)) == (10, sdk.AirflowSensorTimeout, [])


def test_a_helper_that_was_wrong_is_not_asked_again(logs):
    answers = iter([False, True, False, True, False, False, True])
    run = run_sensor(deferrable(Scripted)(now=lambda: next(answers)), clock=FakeClock())
    assert run.state == "success"
    assert [path.rpartition(".")[2] for path, _ in run.triggers] == ["SourceTrigger"] * 2 + [
        "DateTimeTrigger"
    ] * 2
    [warning] = warnings_in(logs)
    assert "was true in the triggerer and is not on this worker" in warning


def test_a_helper_that_misses_it_is_overtaken_by_a_worker(logs):
    answers = iter([False, False, True])
    assert run_sensor(deferrable(Scripted)(now=lambda: next(answers)), clock=FakeClock()).state == "success"
    assert "true before that of the triggerer" in warnings_in(logs)[0]


def test_an_error_that_only_the_helper_has_fails_nothing(logs):
    answers = iter([False, PermissionError("no role"), False, False, True])
    assert run_sensor(deferrable(Scripted)(now=lambda: next(answers)), clock=FakeClock()).state == "success"
    assert (
        "reached the source, but the triggerer could not (PermissionError: no role)" in warnings_in(logs)[0]
    )


@pytest.mark.parametrize("error", ["Trigger timeout", "Trigger failure"])
def test_a_lost_trigger_keeps_the_deadline(error):
    clock = FakeClock()
    run = SensorRun(deferrable(Scripted)(now=lambda: False, soft_fail=True), clock=clock).start()
    clock.advance(3000)
    assert run.resume_without_event(error).state == "deferred"
    clock.advance(601)
    assert run.resume_without_event(error).state == "skipped"


def test_the_decorator_takes_what_task_sensor_takes():
    arrived = []

    @task.deferrable_sensor(poke_interval=0.1, timeout=60)
    def done(name, ds=None):
        return PokeReturnValue(bool(arrived), f"{name} {ds}")

    with DAG("d"):
        sensor = done("{{ ds }}!").operator
    run = run_sensor(sensor, on_wait=lambda: arrived.append(1), context={"ds": "day"})
    assert (run.state, run.value, run.worker_runs) == ("success", "day! day", 2)


def test_a_wrapped_class_keeps_its_name_and_leaves_the_original_alone():
    sensor = deferrable(PythonSensor)(task_id="wait", python_callable=never)
    assert (sensor.task_type, type(sensor).__module__) == ("PythonSensor", PythonSensor.__module__)
    assert not issubclass(PythonSensor, Adopted)
    assert deferrable(type(sensor)) is type(sensor) is deferrable(PythonSensor)
    for twin in (copy.deepcopy(sensor), pickle.loads(pickle.dumps(sensor))):
        assert SensorRun(twin).start().state == "deferred"


def test_a_decorated_class_may_name_itself_in_super():
    assert SensorRun(OldStyle(task_id="wait")).start().state == "deferred"


def test_wrapping_one_of_ours_switches_it_on():
    assert deferrable(FileSensor)(task_id="wait", filepath="/a").deferrable


@pytest.mark.parametrize(
    ("given", "reason"),
    [(SqsSensor, "consumes what it finds"), (Stateful, "poke_mode_only"), (bool, "takes a sensor's class")],
)
def test_what_must_not_defer_is_refused(given, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        deferrable(given)


@pytest.fixture
def adopted(configure):
    """The ids of the tasks that defer, of a DAG that has been through Airflow's policies."""

    def adopted(sensors, dags="*"):
        configure(adopt_sensors=sensors, adopt_dags=dags)
        with DAG("sales_eu", start_date=datetime(2024, 1, 1, tzinfo=UTC), schedule=timedelta(1)) as dag:
            Scripted(now=bool, task_id="in_house")
            PythonSensor(task_id="python", python_callable=bool)
            PythonSensor.partial(task_id="mapped", python_callable=bool).expand(op_args=[[1]])
            task.sensor(lambda: 1, task_id="decorated")()
            FileSensor(task_id="our_file", filepath="/a")
            BashSensor(task_id="bash", bash_command="true")
            SqsSensor(now=bool, task_id="consuming")
            Stateful(task_id="stateful")
            OnDjango(task_id="django")
            Scripted(now=bool, task_id="by_itself").deferrable = True
            task(lambda: 1, task_id="no_sensor")()
        for each in dag.tasks:
            settings.task_policy(each)
        return {
            each.task_id
            for each in dag.tasks
            if issubclass(each.operator_class if each.task_id == "mapped" else type(each), Adopted)
            or (each.task_id == "our_file" and each.deferrable)
        }

    return adopted


EVERY = {"in_house", "python", "mapped", "decorated", "django"}


@pytest.mark.parametrize(
    ("sensors", "dags", "expected"),
    [
        ("", "*", set()),
        ("*", "*", EVERY),
        ("*", "", EVERY),
        ('"*"  # all of them', "hr_*, sales_*", EVERY),
        ("*", "hr_*", set()),
        ("*", "!sales_eu", set()),
        ("*", "sales_[ab]*", set()),
        ("*", "[rs]ales_[e,u][!a]", EVERY),
        ('["*"]', "['hr_*', 'sales_[de]*']", EVERY),
        ("*, ! test_*", "*", EVERY - {"in_house", "django"}),
        ("*.PythonSensor\n*.Scripted", "*", EVERY - {"decorated", "django"}),
        (f"{BashSensor.__module__}.BashSensor {FileSensor.__module__}.FileSensor", "*", {"bash", "our_file"}),
        (f"{__name__}.SqsSensor", "*", set()),
    ],
)
def test_the_policy_takes_in_what_the_patterns_choose(adopted, sensors, dags, expected):
    assert adopted(sensors, dags) == expected


@pytest.mark.slow
def test_while_the_policy_is_off_a_parse_loads_nothing_of_it():
    code = f"""
import sys
from airflow import settings
from {PythonSensor.__module__} import PythonSensor
settings.task_policy(PythonSensor(task_id="wait", python_callable=bool))
print(*sorted(name for name in sys.modules if name.startswith("airflow_deferral_provider.")), sep="\\n")
"""
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    loaded = [line.partition(".")[2] for line in output.splitlines() if line.startswith("airflow_deferral")]
    assert "policy" in loaded
    assert [name for name in loaded if name.startswith(("sensors", "_adoption", "_worker", "sources"))] == []


def test_it_is_described_by_its_arguments_and_not_by_the_context_that_a_poke_adds_to_them(logs):
    sensor = deferrable(PythonSensor)(task_id="t", python_callable=lambda **_: False, op_kwargs={"job": 7})
    run = SensorRun(sensor, context={"ds": "day"}).start()
    assert (run.status["awaited"], warnings_in(logs)) == (
        "<lambda>(), where job is 7",
        [],
    )


@pytest.mark.parametrize("exported", [lambda region, password: False, lambda region, *unnamed: False])
def test_a_secret_that_is_passed_by_position_is_not_stored(exported):
    sensor = deferrable(PythonSensor)(task_id="wait", python_callable=exported, op_args=["eu", "tell-nobody"])
    run = SensorRun(sensor).start()
    assert "region is eu" in run.status["awaited"]
    assert "tell-nobody" not in repr([run.status, run.triggers, run.xcoms])


def logs_it(sensor, text):
    sensor.log.info("Job %s is %s.", 7, text)


def prints_it(sensor, text):
    print("Asking.\nJob", 7, "is", text)


def logs_it_elsewhere(sensor, text):
    logging.getLogger("airflow.task").warning("Job 7 is %s", text)
    logging.getLogger("airflow.hooks.base").warning("Retrieving connection 'jobs'")


@deferrable
class Talking(Scripted):
    def __init__(self, *, say, **kwargs):
        super().__init__(**kwargs)
        self.say = say

    def poke(self, context):
        self.say(self, self.now())
        return False


@pytest.mark.parametrize("say", [logs_it, prints_it, logs_it_elsewhere])
def test_its_answer_is_the_last_line_that_its_poke_has_logged(say, secret):
    text = f"queued for {secret('tell-nobody')}"
    run = SensorRun(Talking(say=say, now=lambda: text, note="nightly")).start()
    assert run.status["awaited"] == "Talking, where note is nightly"
    assert run.status["answer"] == "Job 7 is queued for ***"
