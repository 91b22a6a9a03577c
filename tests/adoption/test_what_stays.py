"""What the author has declared, and what a sensor's code shows before it runs."""

import functools
import importlib
import runpy
import textwrap
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from airflow import settings

from airflow_deferral_provider import listener
from airflow_deferral_provider._adoption.classifier import classify, is_adopted
from airflow_deferral_provider._airflow.sdk import DAG, BaseSensorOperator
from airflow_deferral_provider._worker.deployment import Deployment
from airflow_deferral_provider.sensors import RedisKeySensor, deferrable
from airflow_deferral_provider.testing import FakeClock, SensorRun
from airflow_deferral_provider.testing._context import TaskInstance
from tests.servers.triggers.test_stored import RELEASES
from tests.versions import AIRFLOW, STANDARD

PythonSensor = importlib.import_module(f"{STANDARD}.sensors.python").PythonSensor

DECLARED = [
    ({"pool": "mutex"}, "adopt_pools"),
    ({"queue": "gpu"}, "adopt_queues"),
    ({"max_active_tis_per_dag": 1}, "Remove that limit"),
    ({"max_active_tis_per_dagrun": 1}, "Remove that limit"),
    ({"executor_config": {"image": "tools"}}, "If it does not"),
    ({"run_as_user": "etl"}, "Remove run_as_user"),
    ({"timeout": 59}, "If it would"),
    ({"deferrable": False}, "Remove that argument"),
]


def parsed(make, **default_args):
    with DAG("d", schedule=None, default_args=default_args):
        task = make()
    settings.task_policy(task)
    return task


def theirs(cls=PythonSensor, **arguments):
    return cls(**{"task_id": "wait", "python_callable": bool, **arguments})


@pytest.mark.parametrize(("declared", "cure"), DECLARED)
def test_what_the_author_declared_leaves_a_task_as_it_is(declared, cure, configure):
    configure(adopt_sensors="*", adopt_pools="sensor*", adopt_queues="sensor*")
    official = parsed(theirs, **declared)
    ours = parsed(lambda: RedisKeySensor(task_id="wait", redis_conn_id="a", key="b", **declared))
    mapped = parsed(
        lambda: PythonSensor.partial(task_id="wait", python_callable=bool).expand(op_args=[[]]), **declared
    )
    assert (type(official), mapped.operator_class, ours.deferrable) == (PythonSensor, PythonSensor, False)
    for task in (official, ours):
        assert (classify(task).mode, cure in classify(task).stay.cure) == ("poke", True)
    assert classify(parsed(lambda: theirs(deferrable(PythonSensor)), **declared)).mode == "deferred"


def test_pools_and_queues_that_only_contain_sensors_can_be_named(configure):
    configure(adopt_sensors="*", adopt_pools="sensors_[ab]", adopt_queues="!gpu")
    assert is_adopted(parsed(theirs, pool="sensors_a", queue="small"))
    assert not is_adopted(parsed(theirs, pool="sensors_c"))
    assert not is_adopted(parsed(theirs, queue="gpu"))


DAG_FILE = """
import functools, os, subprocess, time
from airflow_deferral_provider._airflow.sdk import BaseSensorOperator

class InHouse(BaseSensorOperator):
    def poke(self, context):
        return False
{}
"""
WAIT = "super().execute(context)"


def execute(body):
    return "def execute(self, context):\n" + textwrap.indent(body, "    ")


@pytest.fixture
def verdict_on(tmp_path, configure):
    def verdict_on(methods, patterns="*", **arguments):
        configure(adopt_sensors=patterns)
        (file := tmp_path / "in_house.py").write_text(DAG_FILE.format(textwrap.indent(methods, "    ")))
        cls = runpy.run_path(str(file), run_name="in_house")["InHouse"]
        return classify(parsed(lambda: cls(task_id="wait", **arguments)))

    return verdict_on


@pytest.mark.parametrize(
    "body",
    [
        f"return {WAIT}",
        f"'''Waits.'''\nself.log.info('For %s', len(self.task_id))\n{WAIT}\nreturn self.publish()",
        f"name = f'{{self.task_id}}!'\nif not name:\n    raise ValueError(name.upper())\n{WAIT}",
        f"if self.deferrable:\n    self.prepare()\nelse:\n    {WAIT}",
        f"if not self.deferrable or self.check():\n    return {WAIT}\nself.prepare()",
        f"return self.publish({WAIT}, self.more())",
        f"if {WAIT}:\n    self.publish()",
    ],
)
def test_an_execute_that_only_waits_defers(verdict_on, body):
    assert verdict_on(execute(body)).mode == "deferred"


@pytest.mark.parametrize(
    "methods",
    [
        execute(f"self.submit()\n{WAIT}"),
        execute(f"self.run = 1\n{WAIT}"),
        execute(f"began = time.time()\n{WAIT}\nreturn began"),
        execute(f"if self.run is None:\n    self.pick()\n{WAIT}"),
        execute(f"if not self.poke(context):\n    {WAIT}"),
        execute(f"self.log.info('%s', self.submit())\n{WAIT}"),
        execute(f"return self.submit(), {WAIT}"),
        execute(f"try:\n    {WAIT}\nfinally:\n    self.tidy()"),
        execute(f"with self.lock:\n    {WAIT}"),
        execute(f"for _ in 'ab':\n    {WAIT}"),
        execute(f"{WAIT}\nself.publish()\n{WAIT}"),
        "@functools.cache\n" + execute(WAIT),
    ],
)
def test_one_with_code_of_its_own_stays_unless_that_may_be_repeated(verdict_on, methods):
    verdict = verdict_on(methods)
    assert (verdict.mode, "add in_house.InHouse to" in verdict.stay.cure) == ("poke", True)
    assert verdict_on(methods, "in_house.InHouse").mode == "deferred"
    assert verdict_on(methods, mode="reschedule").mode == "deferred"


@pytest.mark.parametrize(
    ("methods", "reason", "even_if_named"),
    [
        ("def on_kill(self):\n    self.stop()", "on_kill()", True),
        ("def age(self):\n    self.began = self.began or time.monotonic()", "a clock", True),
        ("def poke(self, context):\n    return subprocess.call('ls')", "runs a program", False),
        ("method = 'POST'", "may change something", True),
        ("def poke(self, context):\n    return os.system('ls')", "runs a program", False),
    ],
)
def test_so_does_one_that_needs_its_process_or_its_machine(verdict_on, methods, reason, even_if_named):
    assert reason in verdict_on(methods).stay.reason
    assert (verdict_on(methods, "in_house.InHouse").mode == "poke") == even_if_named


def test_so_does_one_that_asks_for_what_only_a_worker_has(verdict_on):
    poke = "def poke(self, context):\n    return context[{!r}]".format
    assert verdict_on(poke("task_reschedule_count"), mode="reschedule").mode == "reschedule"
    assert verdict_on(poke("prev_start_date_success")).mode == ("poke" if AIRFLOW >= (3,) else "deferred")


def as_it_starts(task, next_method=None, xcoms=()):
    ti = TaskInstance(task, datetime.now(UTC), -1, {})
    ti.task, ti.next_method = task, next_method
    ti.xcoms.update(xcoms)
    listener.on_task_instance_running(ti)
    return ti


def test_the_list_of_waits_is_told_why(configure, monkeypatch):
    configure(adopt_sensors="*")
    written = []
    monkeypatch.setattr(Deployment, "write_status", lambda self, ti, record, task: written.append(record))
    for task in (parsed(theirs, pool="mutex"), parsed(theirs)):
        as_it_starts(task)
    [status] = written
    assert (status.mode, "the pool mutex" in status.stays, "adopt_pools" in status.cure) == (
        "poke",
        True,
        True,
    )


@pytest.mark.parametrize("method", ["_deferral_resume", "__fail__"])
@pytest.mark.parametrize(
    "wait", [each for release in RELEASES for each in release.get("waits_in_helpers", ())]
)
def test_a_task_that_a_release_adopted_goes_on_in_its_own_mode_once_adoption_is_off(wait, method):
    answers = iter([False, False, True])
    ti = as_it_starts(parsed(lambda: theirs(python_callable=lambda: next(answers))), method, wait["xcoms"])
    clock = FakeClock()
    clock.advance(wait["at"] - clock.time())
    run = SensorRun(ti.task, clock=clock)
    run.xcoms.update(wait["xcoms"])
    run.pause = SimpleNamespace(method_name=wait["method"], kwargs=None)
    run.resume_without_event() if method == "__fail__" else run.resume(None)
    assert (run.state, run.triggers, list(answers)) == ("success", [], [])


def test_a_task_that_has_deferred_by_itself_is_left_alone():
    assert type(as_it_starts(parsed(theirs), "execute_complete").task) is PythonSensor


class WithAWrappedBuiltin(BaseSensorOperator):
    largest = functools.wraps(max)(lambda self, *values: max(values))

    def poke(self, context):
        return self.largest(0, len(context["arrived"]))


def test_a_method_may_wrap_something_that_is_not_written_in_python(configure):
    configure(adopt_sensors="*")
    sensor = parsed(lambda: WithAWrappedBuiltin(task_id="wait"))
    assert classify(sensor).mode == "deferred"
    assert SensorRun(sensor, context={"arrived": []}, clock=FakeClock()).start().state == "deferred"
