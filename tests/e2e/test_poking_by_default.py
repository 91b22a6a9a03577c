"""One Airflow with default_deferrable off, as it comes."""

import pytest

from dev.harness.environments import ROOT
from tests.e2e.world import DAGS, DEFERRED_ONCE, LOGICAL_DATE, POKED, POLLING_SENSORS

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(400)]

EXAMPLES = ROOT / "docs" / "examples"


@pytest.fixture(scope="module")
def airflow(world):
    with world.airflow(DAGS / "every_sensor.py", EXAMPLES) as airflow:
        airflow.start()
        yield airflow


@pytest.fixture(scope="module")
def runs(airflow):
    return airflow.trigger("every_sensor", "explicit_mode", logical_date=LOGICAL_DATE)


def test_the_argument_outranks_the_default(runs, world):
    run = runs["explicit_mode"]
    run.wait("deferred", "deferrable")
    world.touch("explicit.txt")
    run.wait("success", "deferrable")
    assert run.task("deferrable").history == DEFERRED_ONCE


def test_every_sensor_pokes_and_returns_what_it_found(runs, world):
    run = runs["every_sensor"]
    # By then the others have been poking in vain for as long.
    run.wait("success", "date_time")
    assert [run.task(task_id).state for task_id in POLLING_SENSORS] == ["running"] * 5
    world.deliver_to_every_sensor()
    run.wait("success", *POLLING_SENSORS)
    assert [task.history for task in run.tasks()] == [POKED] * 6
    world.assert_results_of_every_sensor(run)


def test_the_examples_load(airflow):
    examples = {file.stem for file in EXAMPLES.glob("*.py")}
    assert examples
    airflow.wait(lambda: airflow.db.import_errors() or examples <= airflow.db.parsed_dags(), "the examples")
    assert airflow.db.import_errors() == {}
