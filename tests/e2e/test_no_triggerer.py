"""An Airflow on which no triggerer has ever run."""

import time

import pytest

from dev.harness.airflow import COMPONENTS
from tests.e2e.world import DEFERRED_ONCE, FAULT_DAGS

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(600)]


def test_a_wait_warns_and_ends_without_holding_a_slot(world):
    with world.airflow(FAULT_DAGS / "lost_triggerers.py") as airflow:
        airflow.start(*(name for name in COMPONENTS if name != "triggerer"))
        run = airflow.trigger("no_triggerer")["no_triggerer"]
        run.wait("deferred", "wait")
        world.redis.client().set("unwatched", 1)
        met = time.monotonic()
        assert airflow.db.slots_in_use() == 0

        run.wait("running", "wait", times=2)
        # A minute, the grace, one round of the scheduler's timer, and a worker's start on a busy machine.
        assert time.monotonic() - met < 60 + 10 + 15 + 15
        assert run.finish() == "success"
        assert run.task("wait").history == DEFERRED_ONCE
        assert run.log("wait").count("No triggerer had a recent heartbeat when this task deferred") == 1
