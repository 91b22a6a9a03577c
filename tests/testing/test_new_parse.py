"""What a sensor remembers in one run is gone in the next, as on a real Airflow."""

import itertools
import textwrap
import threading
from types import SimpleNamespace
from unittest import mock

import pytest

from airflow_deferral_provider._airflow.sdk import BaseSensorOperator
from airflow_deferral_provider.sensors import FileSensor, deferrable
from airflow_deferral_provider.testing import FakeClock, SensorRun, run_sensor

ARGUMENTS = {"task_id": "wait", "timeout": 200, "soft_fail": True}


class Holding(BaseSensorOperator):
    def __init__(self, held, is_done, **kwargs):
        super().__init__(**ARGUMENTS | kwargs)
        self.held, self.is_done = held, is_done

    def poke(self, context):
        return self.is_done(self.held)


def second_time(seen):
    seen.append(1)
    return len(seen) > 1


@pytest.mark.parametrize(
    ("held", "is_done"),
    [
        (lambda: {"last": []}, lambda state: second_time(state["last"])),
        (lambda: SimpleNamespace(inner=([],)), lambda state: second_time(state.inner[0])),
        (lambda: {"lock": threading.Lock(), "last": []}, lambda state: second_time(state["last"])),
        (itertools.count, next),
    ],
)
def test_a_poke_that_remembers_in_an_attribute_never_ends(held, is_done):
    assert run_sensor(Holding(held=held(), is_done=is_done, poke_interval=0)).state == "success"
    assert run_sensor(deferrable(Holding)(held=held(), is_done=is_done), clock=FakeClock()).state == "skipped"


DAG_FILE = """
import collections, functools
from airflow_deferral_provider._airflow.sdk import DAG, BaseSensorOperator
from airflow_deferral_provider.sensors import CheckSensor, deferrable
from airflow_deferral_provider.sensors.adopted import deferrable_sensor

ARGUMENTS = dict(task_id="wait", timeout=200, soft_fail=True)
SEEN, pokes, READY = collections.defaultdict(list), 0, False

class Tracker:
    pokes = 0
tracker = Tracker()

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


def parse(folder, body):
    (folder / "dag.py").write_text(DAG_FILE.format(body=textwrap.indent(body, " " * 8)))
    exec(compile((folder / "dag.py").read_text(), folder / "dag.py", "exec"), module := {"__name__": "dag"})
    return module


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
        "InHouse.listed.append(1); return len(InHouse.listed) > 1",
        "InHouse.counted += 1; return InHouse.counted > 1",
    ],
)
def test_nor_does_one_that_remembers_anywhere_else_in_its_file(tmp_path, dag, body):
    poke = parse(tmp_path, body)["make"]()
    assert [poke(), poke()] == [False, True]
    sensor = parse(tmp_path, body)[dag].get_task("wait")
    assert run_sensor(sensor, clock=FakeClock()).state == "skipped"


def test_what_the_test_changes_in_the_file_stays(tmp_path):
    module = parse(tmp_path, "return READY and SEEN['a']")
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


def test_the_sensor_that_the_test_holds_is_left_as_it_was():
    sensor = deferrable(Holding)(held=[], is_done=second_time)
    assert (SensorRun(sensor).start().state, sensor.held) == ("deferred", [])
