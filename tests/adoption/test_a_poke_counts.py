"""A poke in a helper runs once, and a worker goes on from it. tests/e2e has the same on a real Airflow."""

import threading
from datetime import timedelta
from pathlib import Path

import pytest

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._airflow.sdk import BaseSensorOperator, PokeReturnValue
from airflow_deferral_provider._traces import report
from airflow_deferral_provider.sensors import CheckSensor, FileSensor, deferrable
from airflow_deferral_provider.testing import FakeClock, SensorRun, run_sensor


@deferrable
class Scripted(BaseSensorOperator):
    def __init__(self, script, **kwargs):
        super().__init__(**{"task_id": "wait", "timeout": 3600, **kwargs})
        self.script, self.found = script, None

    def poke(self, context):
        return self.script(self, context)

    def execute(self, context):
        return super().execute(context), self.found


class Ours(FileSensor):
    def poke(self, context):
        return self.script(self, context)


def run_until(steps, **arguments):
    """Each poke takes the next step, which is its result or a function that gives it."""
    steps = list(steps)

    def script(sensor, context):
        step = steps.pop(0)
        return step(sensor, context) if callable(step) else step

    run = run_sensor(Scripted(script=script, **arguments), clock=FakeClock())
    assert steps == []
    return run


def takes(sensor, context):
    sensor.found = {"rows": {1, 2}}
    context["ti"].xcom_push(key="taken", value="item")
    return PokeReturnValue(True, "item")


def raises(error):
    def step(sensor, context):
        raise error

    return step


# In these tests, a trigger's second check is a poke_interval away, so a worker's routine poke comes between.
AGREED = [False, False, False]


@pytest.mark.parametrize("mode", ["poke", "reschedule"])
@pytest.mark.parametrize(
    "steps",
    [
        pytest.param([*AGREED, takes], id="after it has said not yet"),
        pytest.param([False, takes, False, False], id="at its first poke, if its next is false"),
    ],
)
def test_a_true_poke_counts_with_its_xcoms_and_attributes(steps, mode):
    run = run_until(steps, mode=mode)
    assert (run.value, run.xcoms["taken"]) == (("item", {"rows": {1, 2}}), "item")


@pytest.mark.parametrize("kind", ["check", "subclass"])
def test_so_does_that_of_a_check_or_of_a_subclass(kind):
    steps = [*AGREED, PokeReturnValue(True, "item")]
    if kind == "check":
        sensor = CheckSensor(task_id="wait", check=lambda: steps.pop(0), deferrable=True)
    else:
        sensor = Ours(task_id="wait", filepath="unused", deferrable=True)
        sensor.script = lambda *_: steps.pop(0)
    assert (run_sensor(sensor, clock=FakeClock()).value, steps) == ("item", [])


def test_what_is_true_only_on_the_helpers_machine_leaves_nothing():
    run = run_until([False, takes, False, takes, False, True])
    assert (run.value, "taken" in run.xcoms) == ((None, None), False)


def test_no_event_shows_what_a_poke_has_found():
    assert "item" not in repr(run_until([*AGREED, takes]).events)


@pytest.mark.parametrize(
    ("steps", "state"),
    [
        ([raises(sdk.AirflowSkipException("a holiday"))], "skipped"),
        ([raises(sdk.AirflowFailException("a bad item")), False], "failed"),
        ([raises(sdk.AirflowFailException("no credentials here")), True], "success"),
        ([raises(ValueError("only here")), False, True], "success"),
    ],
)
def test_a_skip_counts_and_an_error_is_judged_by_a_worker(steps, state):
    assert run_until([*AGREED, *steps]).state == state


@pytest.mark.parametrize("result", [threading.Lock(), "x" * (report.MAX_BYTES + 1)], ids=["lock", "large"])
def test_a_result_that_cannot_travel_is_read_again_or_fails_the_task_with_the_cause(result):
    found = PokeReturnValue(True, result)
    assert run_until([*AGREED, found, found]).value[0] is result
    assert "its result cannot be brought to this worker" in str(run_until([*AGREED, found, False]).error)


@pytest.mark.parametrize("disk", ["triggerers", "workers"], ids=["another disk", "a shared disk"])
def test_a_file_that_a_true_poke_saves_ends_up_on_the_workers_disk(disk, tmp_path, monkeypatch):
    workers, triggerers = tmp_path / "workers", tmp_path / disk
    for folder in {workers, triggerers}:
        folder.mkdir()
    (workers / "log").write_text("earlier\n")
    steps = [False, False, False, True]

    def script(sensor, context):
        if is_done := steps.pop(0):
            Path("in").mkdir()
            Path("in/part").write_text("rows")
            Path("in/part").rename("in/orders.csv")
            with open("log", "a") as log:
                log.write("saved\n")
        return is_done

    run = SensorRun(Scripted(script=script), clock=FakeClock()).start()
    run.resume(run.run_trigger())
    monkeypatch.chdir(triggerers)
    event = run.run_trigger()
    monkeypatch.chdir(workers)
    assert run.resume(event).state == "success"
    saved = {str(path): path.read_text() for path in Path().rglob("*") if path.is_file()}
    assert saved == {"in/orders.csv": "rows", "log": "earlier\nsaved\n"}


def test_state_that_first_shows_in_a_helper_takes_the_wait_back_to_its_slot(logs):
    def collects(sensor, context):
        sensor.found = [*(sensor.found or ()), "row"]
        return len(sensor.found) == 2

    run = run_until([*AGREED, collects, False, False, collects])
    assert (run.value[1], len(run.triggers)) == (["row", "row"], 2)
    assert "waits in poke mode, because its poke has changed self.found" in "".join(logs.at("INFO"))


def test_two_pokes_that_compare_are_a_whole_interval_apart():
    clock, times = FakeClock(), []

    def is_stable(sensor, context):
        times.append(clock.time())
        was, sensor.found = sensor.found, min(len(times), 3)
        return was == sensor.found

    assert run_sensor(Scripted(script=is_stable), clock=clock).state == "success"
    assert [round(moment - times[0]) for moment in times] == [0, 60, 120, 180]


def test_a_client_that_a_poke_keeps_is_no_state():
    class WarehouseHook:
        pass

    assert (
        len(run_until([lambda sensor, _: setattr(sensor, "hook", WarehouseHook()), True, True]).triggers) == 1
    )


def test_in_reschedule_mode_only_the_last_pokes_xcoms_stay():
    run = run_until(
        [lambda _, context: context["ti"].xcom_push("waiting", 1), takes, takes], mode="reschedule"
    )
    assert ("waiting" in run.xcoms, "taken" in run.xcoms) == (False, True)


def test_the_last_poke_comes_when_airflows_own_would():
    clock = FakeClock()
    comes_at = clock.time() + 200
    sensor = Scripted(
        script=lambda *_: clock.time() > comes_at, timeout=timedelta(seconds=90), poke_interval=300
    )
    assert run_sensor(sensor, clock=clock).state == "success"
