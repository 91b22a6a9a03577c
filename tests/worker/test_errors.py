"""What becomes of the errors of somebody's own source, and of a trigger's."""

import json
from types import SimpleNamespace

import pytest

from airflow_deferral_provider._airflow import dag_files, task_context
from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider._airflow.sdk import Connection
from airflow_deferral_provider._checks.secrets import digest_of
from airflow_deferral_provider._worker.deployment import Deployment
from airflow_deferral_provider.sensors import BaseDeferrableSensor
from airflow_deferral_provider.sources import Answer, LastingFault, PassingFault, Source
from airflow_deferral_provider.testing import FakeClock
from tests import backends
from tests.support import defer, make, on

CONNECTION = {"conn_type": "generic", "host": "db.corp.example", "login": "svc_loader", "password": "pw-4711"}


class Indiscreet(Source):
    does = None

    async def check(self, condition):
        text = f"{self.connection.login}:{self.connection.password} may not use {self.connection.host}"
        if Indiscreet.does in (LastingFault, PassingFault, RuntimeError):
            raise Indiscreet.does(text)
        return Indiscreet.does(text) if Indiscreet.does else Answer.not_yet()


class Crashing(Indiscreet):
    @classmethod
    def push_topic(cls, condition):
        return 1 / 0


class Sensor(BaseDeferrableSensor):
    source_class = Indiscreet

    def condition(self):
        return {"conn_id": "source"}


@pytest.mark.parametrize("does", [LastingFault, PassingFault, RuntimeError, Answer.failed, Answer.not_yet])
def test_nothing_of_the_connection_shows_whatever_a_source_says(does, define, logs, monkeypatch):
    define(CONNECTION)
    run = defer(make(Sensor), clock=FakeClock())
    monkeypatch.setattr(Indiscreet, "does", does)
    assert "<login>:<password> may not use <host>" in str(run.finish().error).replace("***", "<password>")
    everything = json.dumps([run.events, str(run.error), logs.at()])
    assert [
        CONNECTION[name] for name in ("host", "login", "password") if CONNECTION[name] in everything
    ] == []


def test_a_crash_in_a_trigger_is_in_the_tasks_log(define, logs, monkeypatch):
    define(CONNECTION)
    monkeypatch.setattr(Sensor, "source_class", Crashing)
    run = defer(make(Sensor))
    assert run.resume(run.run_trigger()).state == "deferred"
    [error] = logs.at("ERROR")
    assert "in push_topic\n    return 1 / 0" in error


@on(backends.File)
def test_so_is_the_traceback_that_airflow_passes_on(backend, logs):
    defer(backend.sensor()).resume_without_event(
        "Trigger failure", "Traceback:\nImportError: no such module\n"
    )
    assert logs.at("ERROR") == ["The trigger crashed:\nTraceback:\nImportError: no such module\n"]


@pytest.mark.parametrize(
    "extra", [{"token": "{}"}, {"tls": {"password": "{}"}}, {"key": '{"private_key": "{}"}'}]
)
def test_no_secret_goes_into_a_connections_digest(extra):
    def digest(secret, host):
        return digest_of(
            Connection(
                conn_id="c", conn_type="http", host=host, extra=json.dumps(extra).replace("{}", secret)
            )
        )

    assert digest("one", "a") == digest("another", "a") != digest("one", "b")


@pytest.mark.parametrize(
    "extra",
    [
        {"connection_string": "AccountName={place};AccountKey={secret}"},
        {"dsn": "host={place} password={secret}"},
        {"url": "postgresql://me:{secret}@{place}/sales"},
    ],
)
def test_a_place_that_stands_beside_a_secret_goes_into_the_digest(extra):
    def digest(secret, place):
        filled = {name: text.format(secret=secret, place=place) for name, text in extra.items()}
        return digest_of(Connection(conn_id="c", conn_type="generic", extra=json.dumps(filled)))

    assert digest("one", "a") == digest("an%2Fother", "a") != digest("one", "b")


def test_a_secret_beside_an_odd_file_name_is_masked_at_any_depth(secret):
    assert masked({"files": [f"caf\udce9 {secret('tell-nobody')}"]}) == {"files": ["caf\\udce9 ***"]}


@on(backends.File)
@pytest.mark.parametrize(
    "text",
    [
        "Max retries exceeded with url: /export?day=1&k=tell-nobody (Caused by a timeout)",
        "could not connect with host=db password=tell-nobody port=1",
        "bad reply {'access_token': 'tell-nobody', 'day': 1}",
        "refused: Authorization: Bearer tell-nobody",
        "cannot reach redis://:tell-nobody@cache/0",
        "Max retries exceeded with url: /export?tell-nobody",
        "rejected password: tell-nobody",
        "rejected password = 'tell-nobody'",
        "sent with X-Api-Key: tell-nobody",
        "refused: Authorization: Token tell-nobody",
    ],
)
def test_a_credential_in_the_error_of_a_users_poke_is_not_stored(backend, text):
    class Failing(backend.sensor_class):
        def poke(self, context):
            raise PassingFault(text)

    run = defer(make(Failing, **backend.arguments))
    assert run.status["error"][:8] == text[:8]
    assert "tell-nobody" not in json.dumps([run.status, run.xcoms])


@pytest.mark.parametrize("where", ["event", "asset"])
def test_a_secret_in_a_triggering_asset_keeps_the_run_from_being_stored(where, monkeypatch):
    secret = {"extra": {"api_token": "tell-nobody"}}
    event = secret if where == "event" else {"asset": secret}
    monkeypatch.setattr(dag_files, "impersonated_user", lambda task: None)
    monkeypatch.setattr(dag_files, "file_of", lambda ti: (None, None, "dag.py"))
    monkeypatch.setattr(
        task_context, "take_down", lambda ti: {"run": {"dag_run": {"consumed_asset_events": [event]}}}
    )
    assert "asset events" in Deployment().ask_for_a_helper({"ti": SimpleNamespace(task=None)}, {}, 60).cause
