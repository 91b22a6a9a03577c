"""A newer Airflow or library may lack any of the private names that this package uses."""

import importlib
from datetime import UTC, datetime

import pytest

from airflow_deferral_provider._airflow import private
from airflow_deferral_provider._airflow.sdk import BaseSensorOperator
from airflow_deferral_provider._contract.records import TryState
from airflow_deferral_provider._worker import memory
from airflow_deferral_provider._worker.deployment import Deployment
from airflow_deferral_provider.cli._doctor.deployment import private_names
from airflow_deferral_provider.sensors import deferrable
from airflow_deferral_provider.testing import FakeClock, SensorRun, run_sensor
from airflow_deferral_provider.testing._context import TaskInstance
from dev.harness.airflow import SDK_STAND_IN
from tests.versions import AIRFLOW

if AIRFLOW >= (3, 4):
    exec(SDK_STAND_IN, {})  # or its triggerer's module cannot be imported


def names_of(*needs):
    return pytest.mark.parametrize("name", [name for need in needs for name in private.needed_here(need)])


@pytest.fixture
def remove(monkeypatch):
    def remove(name):
        """For an attribute, a bare class takes the place of its class, which Airflow's own code keeps."""
        module, _, dotted = name.partition(":")
        owner, _, attribute = dotted.partition(".")
        if attribute:
            monkeypatch.setattr(importlib.import_module(module), owner, type(owner, (), {}))
        else:
            monkeypatch.delattr(importlib.import_module(module), owner)

    return remove


def adopted(arrived):
    class InHouse(BaseSensorOperator):
        def poke(self, context):
            return arrived()

    return deferrable(InHouse)(task_id="wait", poke_interval=60, timeout=3600)


def test_this_airflow_has_them_all():
    assert [finding.level for finding in private_names()] == ["ok"]


@names_of(*private.NEEDS)
def test_doctor_names_each_that_is_gone(name, remove):
    list(private_names())  # so that no module is first imported while it is gone
    remove(name)
    assert {finding.level for finding in private_names() if name in finding.message} == {"warning"}


@names_of("adoption")
def test_an_adopted_sensor_then_waits_as_it_did_before(name, remove, logs):
    remove(name)
    run = run_sensor(adopted(lambda: True))
    assert (run.state, run.triggers) == ("success", [])
    assert f"poke mode, because this Airflow has no {name.partition(':')[0]}" in "".join(logs.at("INFO"))


@names_of("adoption")
def test_so_does_one_that_was_deferred_before_the_upgrade(name, remove):
    answers = iter([False, True, True])
    run = SensorRun(adopted(lambda: next(answers)), clock=FakeClock()).start()
    event = run.run_trigger()
    remove(name)
    assert run.resume(event).state == "success"


@names_of("xcoms")
def test_a_trys_state_then_goes_through_the_xcom_backend(name, remove):
    airflows_own = type("TaskInstance", (TaskInstance,), {"__module__": "airflow.somewhere"})
    ti, state = (
        airflows_own(adopted(bool), datetime.now(UTC), -1, {}),
        TryState(1.0, 2.0, answer_digests=[], pins_of_the_parse=[]),
    )
    remove(name)
    memory.save(ti, state)
    assert memory.load(ti) == state


@pytest.mark.airflow_3_3
@names_of("helpers")
def test_workers_then_run_the_pokes_of_helpers(name, remove):
    remove(name)
    assert f"it has no {name}" in Deployment().ask_for_a_helper({}, {}, 60).cause
