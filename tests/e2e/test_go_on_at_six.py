"""The manual's example of waiting by the clock, with its one alert for all late waits."""

import json
from datetime import timedelta

import pytest

from dev.harness import almost_six
from dev.harness.api import Api
from tests.e2e.world import DEFERRED_ONCE, wait_for_log
from tests.test_recipes import ALERTS

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(600)]


def test_it_is_late_at_half_past_five_and_goes_on_at_six(world, stack):
    chat = stack.enter_context(Api())
    chat.reply("/")
    connections = world.connections | {"chat": chat.connection()}
    with world.airflow(
        connections=connections, AIRFLOW__DEFERRAL__ON_LATE_CALLBACK="alerts.late_wait"
    ) as airflow:
        (airflow.home / "plugins").mkdir()
        (airflow.home / "plugins" / "alerts.py").write_text(ALERTS)
        airflow.start()
        five = almost_six.five_oclock(seconds_to_six=75)
        key = f"acme/{five.date()}.csv"
        world.s3.create_bucket(Bucket="partners")
        world.s3.put_object(Bucket="partners", Key=key, Body=b"1")
        run = almost_six.start(airflow, five)

        assert run.finish() == "success"
        assert run.task("partners").history == DEFERRED_ONCE
        assert run.task("partners").end_date >= five + timedelta(hours=1)
        assert (run.xcom("load"), run.xcom("partners", key="timed_out")) == ([key], True)
        wait_for_log(run, "partners", f"no match for s3://partners/globex/{five.date()}.csv). Going on")
        [alert] = chat.requests
        assert json.loads(alert.body)["text"].startswith("go_on_at_six.partners is still waiting for s3://")
