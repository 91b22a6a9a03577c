"""Connections in the metadata database, which an Airflow 3 trigger reaches through its supervisor."""

import pytest

from tests.e2e.world import DAGS, DEFERRED_ONCE, LOGICAL_DATE, POLLING_SENSORS

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(600)]


def test_every_trigger_looks_its_connection_up_at_the_same_moment(world):
    env = {"AIRFLOW__OPERATORS__DEFAULT_DEFERRABLE": "True"}
    with world.airflow(DAGS / "every_sensor.py", connections={}, **env) as airflow:
        airflow.store_connections(world.connections)
        airflow.start()
        run = airflow.trigger("every_sensor", logical_date=LOGICAL_DATE)["every_sensor"]
        run.wait("deferred", *POLLING_SENSORS)
        run.wait("success", "date_time")
        # A new triggerer starts all triggers together.
        airflow.terminate("triggerer")
        world.deliver_to_every_sensor()
        airflow.start("triggerer")

        assert run.finish() == "success"
        assert [task.history for task in run.tasks()] == [DEFERRED_ONCE] * 6
        world.assert_results_of_every_sensor(run)
        # Had a look-up failed, a worker would have found the data in the trigger's place.
        assert [name for name in POLLING_SENSORS if "so a worker" in run.log(name)] == []
