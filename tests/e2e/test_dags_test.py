"""`airflow dags test` runs triggers itself, and ignores the timeout given to defer()."""

import pytest

from dev.harness.airflow import Run
from tests.e2e.world import DAGS

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(400)]


def test_success_and_soft_fail(world):
    # No scheduler runs, so there is none to hold events back for.
    with world.airflow(DAGS / "features.py", AIRFLOW__DEFERRAL__MIN_DEFERRAL="0") as airflow:
        process = airflow.process("dags-test", ["airflow", "dags", "test", "under_dags_test"])

        def deferrals():
            # Airflow 2 does not record them as a state here.
            return process.output().count("running trigger in line")

        try:
            airflow.wait(lambda: deferrals() or process.assert_running(), "the sensor to defer")
            path = world.touch("tested.txt")
            process.finish()
        finally:
            process.kill()

        run = Run(airflow, "under_dags_test", airflow.db.query("SELECT run_id FROM dag_run")[0][0])
        assert deferrals() == 2
        assert run.xcom("arrives") == [path]
        assert (run.task("soft").state, run.state) == ("skipped", "success")
