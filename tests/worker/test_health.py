"""Asking whether a triggerer is alive. tests/e2e asks a real Airflow, and on 2.11 its database."""

import pytest

from airflow_deferral_provider._airflow import worker
from dev.harness.api import Api
from dev.harness.proxy import Proxy

HEALTH = "/airflow/api/v2/monitor/health"


@pytest.fixture
def api(stack, configure, monkeypatch):
    api = stack.enter_context(Api())
    api.proxy = stack.enter_context(Proxy(api.port))
    monkeypatch.setattr(worker, "IS_AIRFLOW_2", False)
    configure("api", base_url=f"http://127.0.0.1:{api.proxy.port}/airflow/")
    return api


def health(triggerer, database="healthy"):
    return {"triggerer": {"status": triggerer}, "metadatabase": {"status": database}}


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (health("healthy"), True),
        (health("unhealthy"), False),
        (health(None), False),
        (health("unhealthy", database="unhealthy"), True),
    ],
)
def test_the_api_server_says_whether_a_triggerer_is_alive(api, reply, expected):
    api.reply(HEALTH, body=reply)
    assert worker.triggerer_may_be_alive() is expected
    assert [request.target for request in api.requests] == [HEALTH]


@pytest.mark.parametrize("fault", ["refuse", "hang", "throttle"])
def test_a_triggerer_whose_health_cannot_be_learnt_is_assumed_fine(api, fault, monkeypatch):
    api.reply(HEALTH, body=health("unhealthy"))
    assert not worker.triggerer_may_be_alive()
    monkeypatch.setattr(worker, "HEALTH_TIMEOUT", 0.2)
    api.proxy.fail(fault)
    assert worker.triggerer_may_be_alive()
