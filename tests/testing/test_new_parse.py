"""What a sensor remembers in one run is gone in the next, as on a real Airflow."""

import itertools
import sys
import textwrap
import threading
from types import ModuleType, SimpleNamespace
from unittest import mock

import pytest

from airflow_deferral_provider._airflow.sdk import BaseSensorOperator
from airflow_deferral_provider.sensors import CheckSensor, FileSensor, deferrable
from airflow_deferral_provider.testing import FakeClock, SensorRun, run_sensor

ARGUMENTS = {"task_id": "wait", "timeout": 200, "soft_fail": True}
#: Of a sensor whose second poke is true if it remembers the first.
STATES = {"poke": "success", "reschedule": "skipped"}


class Holding(BaseSensorOperator):
    def __init__(self, held, is_done, **kwargs):
        super().__init__(**ARGUMENTS | kwargs)
        self.held, self.is_done = held, is_done

    def poke(self, context):
        return self.is_done(self.held)


def second_time(seen):
    seen.append(1)
    return len(seen) > 1


class Guarded:
    __slots__ = ("lock", "seen")

    def __init__(self):
        self.lock, self.seen = threading.Lock(), []


@pytest.mark.parametrize(
    ("held", "is_done"),
    [
        (lambda: {"last": []}, lambda state: second_time(state["last"])),
        (lambda: SimpleNamespace(inner=([],)), lambda state: second_time(state.inner[0])),
        (Guarded, lambda state: second_time(state.seen)),
        (set, lambda state: state.add(len(state)) or len(state) > 1),
        (itertools.count, next),
    ],
)
@pytest.mark.parametrize("mode", STATES)
def test_what_a_poke_remembers_in_an_attribute_lasts_only_in_poke_mode(held, is_done, mode):
    sensor = deferrable(Holding)(held=held(), is_done=is_done, mode=mode)
    assert run_sensor(sensor, clock=FakeClock()).state == STATES[mode]


DAG_FILE = """
import collections, functools, itertools
import plugin
from airflow_deferral_provider._airflow.sdk import DAG, BaseSensorOperator
from airflow_deferral_provider.sensors import CheckSensor, deferrable
from airflow_deferral_provider.sensors.adopted import deferrable_sensor

ARGUMENTS = dict(task_id="wait", timeout=200, soft_fail=True, mode={mode!r})
SEEN, pokes, READY = collections.defaultdict(list), 0, False

class Tracker:
    pokes = 0
tracker = Tracker()

ticks = itertools.count()

@functools.cache
def cached():
    return []

def make():
    in_closure, count = [], 0
    def poke(*_, by_default=[], **__):
        global pokes
        nonlocal count
{body}
    return poke

@deferrable
class InHouse(BaseSensorOperator):
    listed, counted = [], 0
    poke = make()

with DAG("by_class", schedule=None) as by_class:
    InHouse(**ARGUMENTS)
with DAG("by_decorator", schedule=None) as by_decorator:
    deferrable_sensor(make(), **ARGUMENTS)()
with DAG("by_check", schedule=None) as by_check:
    CheckSensor(check=functools.partial(make()), deferrable=True, **ARGUMENTS)
"""


PLUGIN = """
def is_second_call(calls=[]):
    calls.append(1)
    return len(calls) > 1
"""


@pytest.fixture
def parse(tmp_path, monkeypatch):
    """Loads the DAG file with this body for its pokes, and a module that it imports."""

    def load(name, text):
        module = ModuleType(name)
        monkeypatch.setitem(sys.modules, name, module)
        exec(compile(text, tmp_path / f"{name}.py", "exec"), vars(module))
        return vars(module)

    def parse(body, mode="poke"):
        load("plugin", PLUGIN)
        return load("dag", DAG_FILE.format(body=textwrap.indent(body, " " * 8), mode=mode))

    return parse


@pytest.mark.parametrize("dag", ["by_class", "by_decorator", "by_check"])
@pytest.mark.parametrize(
    "body",
    [
        "SEEN['a'].append(1); return len(SEEN['a']) > 1",
        "pokes += 1; return pokes > 1",
        "tracker.pokes += 1; return tracker.pokes > 1",
        "in_closure.append(1); return len(in_closure) > 1",
        "count += 1; return count > 1",
        "by_default.append(1); return len(by_default) > 1",
        "poke.count = getattr(poke, 'count', 0) + 1; return poke.count > 1",
        "return next(ticks) > 0",
        "cached().append(1); return len(cached()) > 1",
        "return plugin.is_second_call()",
        "InHouse.listed.append(1); return len(InHouse.listed) > 1",
        "InHouse.counted += 1; return InHouse.counted > 1",
    ],
)
@pytest.mark.parametrize("mode", STATES)
def test_so_does_what_it_remembers_anywhere_else_in_its_file(parse, dag, body, mode):
    poke = parse(body)["make"]()
    assert [poke(), poke()] == [False, True]
    sensor = parse(body, mode)[dag].get_task("wait")
    run = run_sensor(sensor, clock=FakeClock())
    assert run.state == STATES[mode]
    assert mode == "reschedule" or not run.triggers


def test_what_the_test_changes_in_the_file_stays(parse):
    module = parse("return READY and SEEN['a']")
    seen = module["SEEN"]

    def arrive():
        module["READY"] = True
        seen["a"].append(1)

    run = run_sensor(module["by_class"].get_task("wait"), on_wait=arrive, clock=FakeClock())
    assert (run.state, run.worker_runs, module["SEEN"] is seen) == ("success", 2, True)


@pytest.mark.parametrize("arguments", [{"deferrable": True}, {"mode": "reschedule"}, {"mode": "poke"}])
def test_so_does_what_it_changes_in_an_object_that_the_sensor_holds(arguments):
    class Watching(FileSensor):
        def poke(self, context):
            return self.world.is_ready

    sensor = Watching(filepath="unused", **ARGUMENTS, **arguments)
    world = sensor.world = SimpleNamespace(is_ready=False)
    run = run_sensor(sensor, on_wait=lambda: setattr(world, "is_ready", True), clock=FakeClock())
    assert run.state == "success"


def test_mocks_and_the_tests_own_variables_keep_count():
    client, pokes = mock.Mock(side_effect=[False, True, True]), []
    sensor = deferrable(Holding)(
        held={"client": client}, is_done=lambda held: pokes.append(1) or held["client"]()
    )
    run = run_sensor(sensor, clock=FakeClock())
    assert (run.state, client.call_count, len(pokes)) == ("success", 3, 3)


def test_so_do_the_tests_fakes():
    class Fake:
        answers = (False, True, True)
        calls = 0

        def is_ready(self):
            self.calls += 1
            return self.answers[self.calls - 1]

    fake = Fake()
    run = run_sensor(CheckSensor(check=fake.is_ready, deferrable=True, **ARGUMENTS), clock=FakeClock())
    assert (run.state, fake.calls) == ("success", 3)


def test_and_mocks_with_a_signature(parse):
    module = parse("return False")
    with mock.patch.object(module["InHouse"], "poke", autospec=True, side_effect=[False, True, True]) as poke:
        run = run_sensor(module["by_class"].get_task("wait"), clock=FakeClock())
    assert (run.state, poke.call_count) == ("success", 3)


def test_an_object_keeps_its_identity():
    missing = object()
    sensor = deferrable(Holding)(held=missing, is_done=lambda held: held is missing)
    assert run_sensor(sensor, clock=FakeClock()).state == "success"


def test_the_sensor_that_the_test_holds_is_left_as_it_was():
    sensor = deferrable(Holding)(held=[], is_done=second_time, mode="reschedule")
    assert (SensorRun(sensor).start().state, sensor.held) == ("deferred", [])
