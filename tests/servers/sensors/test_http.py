import base64
import json
import ssl
import time

import pytest
from aiohttp import web
from airflow.providers.http.sensors.http import HttpSensor as OfficialSensor

from airflow_deferral_provider._airflow.sdk import PokeReturnValue
from airflow_deferral_provider.testing import SensorRun, run_sensor
from dev.harness.api import Api
from tests import backends
from tests.support import defer, fails, is_absent, make, on, succeeds

pytestmark = on(backends.Http)

EXPRESSIONS = {"success_when": "status == 'done'", "failure_when": "status == 'error'"}


@pytest.mark.parametrize(
    "arguments",
    [
        {"request_params": {"q": "a b&c=é", "n": [1, 2]}, "headers": {"X-Day": "Monday"}},
        {"endpoint": "/ready?x=%2F"},
        {"headers": {"X-Bytes": b"caf", b"X-Name": "1"}},
        {"method": "post", "request_params": {"q": "a b"}},
        {"method": "PUT", "request_params": '{"raw": 1}'},
        {"method": "POST", "request_kwargs": {"json": {"a": [1]}}},
        {"method": "HEAD", "request_params": {"q": "ignored"}},
    ],
)
def test_the_request_is_the_official_sensors(backend, arguments):
    backend.redefine(extra={"X-Tenant": "acme", "timeout": 30})
    succeeds(backend.sensor(**arguments, deferrable=True), on_wait=backend.arrive)
    make(OfficialSensor, **backend.arguments | arguments).execute({})
    sent = [
        (r.method, r.target, r.body, {k: v for k, v in r.headers.items() if k != "Accept-Encoding"})
        for r in backend.server.requests
    ]
    assert sent == [sent[-1]] * 3
    assert base64.b64decode(sent[0][3]["Authorization"].split()[1]) == b"api-user:api-s3cret-pw"


def test_expressions_are_decided_in_the_triggerer_and_no_body_is_in_the_event(backend):
    backend.server.reply("/ready", 200, {"status": "running"})
    finish = lambda: backend.server.reply("/ready", 200, {"status": "done", "private": "words"})  # noqa: E731
    run = run_sensor(backend.sensor(**EXPRESSIONS, deferrable=True), on_wait=finish)
    assert (run.state, run.events[0]["status"]) == ("success", "found")
    assert "words" not in json.dumps(run.events)


def test_failure_when_quotes_the_state(backend, mode):
    backend.server.reply("/ready", 202)
    crash = lambda: backend.server.reply("/ready", 200, {"status": "error", "why": "no disk"})  # noqa: E731
    assert "no disk" in fails(backend.sensor(**EXPRESSIONS, **mode, soft_fail=True), on_wait=crash)


@pytest.mark.parametrize("text", ["status ==", "", 'status == "done"', "ok == true", "lenght(items)"])
def test_a_bad_expression_fails_when_the_dag_is_parsed(backend, text):
    with pytest.raises(ValueError, match="success_when"):
        backend.sensor(success_when=text)


def test_bodies_that_will_not_do_are_named(backend):
    backend.arrive()
    assert "not JSON (text/plain" in fails(backend.sensor(**EXPRESSIONS))
    backend.server.reply("/ready", 200, "x" * (10 * 2**20 + 1))
    assert "over the limit" in fails(backend.sensor(**EXPRESSIONS))
    backend.check(succeeds(backend.sensor()))


def test_response_check_defers_and_gets_a_response_and_the_context(backend, mode):
    def check(response, ds):
        assert type(response).__module__ == "requests.models"
        return PokeReturnValue(response.json()["day"] == ds, response.headers["x-rows"])

    backend.server.reply("/ready", 200, {"day": "old"}, {"X-Rows": "0"})
    run = run_sensor(
        backend.sensor(**mode, response_check=check),
        context={"ds": "new"},
        on_wait=lambda: backend.server.reply("/ready", 200, {"day": "new"}, {"X-Rows": "5"}),
    )
    assert (run.value, len(run.triggers)) == ("5", int("deferrable" in mode))


@pytest.mark.parametrize("status", [404, 429, 503])
def test_retry_after_is_honoured_by_worker_and_trigger(backend, status):
    backend.server.reply("/ready", status, headers={"Retry-After": "500"})
    pause = SensorRun(backend.sensor(mode="reschedule", timeout=3600)).start().pause
    assert pause.reschedule_date.timestamp() > time.time() + 450
    assert defer(backend.sensor(timeout=3600)).triggers[0][1]["check_after"] > time.time() + 450

    backend.remove()
    run, times = defer(backend.sensor()), []
    backend.server.reply("/ready", status, headers={"Retry-After": "1"})
    later = backend.server.handlers["/ready"]
    backend.server.handlers["/ready"] = lambda r: times.append(time.time()) or backend.arrive() or later(r)
    run.run_trigger()
    assert time.time() >= times[0] + 1


@pytest.mark.parametrize(
    "arguments",
    [
        {"headers": {"Authorization": "Bearer tell-nobody"}},
        {"headers": {"X-Api-Key": "tell-nobody"}},
        {"headers": {"Cookie": "session=tell-nobody"}},
        {"request_params": {"access_token": "tell-nobody"}},
        {"request_params": {"$filter": "x", "api_key": "tell-nobody"}},
        {"request_kwargs": {"auth": ("me", "tell-nobody")}},
        {"endpoint": "ready?api_key=tell-nobody"},
        {"endpoint": "ready?sv=2024&sig=tell-nobody"},
        {"request_params": [("api_key", "tell-nobody")]},
        {"request_params": [["day", 1], ["token", "tell-nobody"]]},
        {"method": "POST", "request_params": '{"user": {"password" : "tell-nobody"}}'},
        {"method": "POST", "request_params": b"user=me&password=tell-nobody"},
        {"request_kwargs": {"cookies": {"id": "tell-nobody"}}},
        {"headers": {"X-Auth": "tell-nobody"}},
        {"headers": {"X-Upstream": "Bearer tell-nobody"}},
        {"headers": {"X-Identity": "eyJhbGciOiJIUzI1NiJ9.eyJtell-nobody.c2ln"}},
        {"headers": {"Ocp-Apim-Subscription-Key": "tell-nobody"}},
        {"extra_options": {"proxies": {"https": "http://me:tell-nobody@127.0.0.1:1"}}},
    ],
)
def test_a_secret_in_the_request_is_never_stored(backend, arguments, quick_rechecks, logs):
    run = run_sensor(backend.sensor(**arguments, deferrable=True), on_wait=backend.arrive)
    assert run.state == "success"
    assert "tell-nobody" not in json.dumps([run.triggers, run.xcoms, logs.at()], default=str)


def test_credentials_follow_a_redirect_only_on_the_same_host(backend, stack):
    home, other = backend.server, stack.enter_context(Api())
    backend.redefine(extra={"X-Key": "from-the-connection"})
    home.reply("/ready", 302, headers={"Location": "/moved"})
    home.reply("/moved", 307, headers={"Location": f"http://127.0.0.1:{other.port}/there"})
    other.reply("/there", 302, headers={"Location": "/finally"})
    other.reply("/finally")
    backend.check(succeeds(backend.sensor(headers={"X-Own": "from-the-dag"})))
    private = {"Authorization", "X-Key", "X-Own"}
    assert [private & set(r.headers) for r in home.requests + other.requests] == [
        private,
        private,
        set(),
        set(),
    ]
    assert "another host" in fails(backend.sensor(endpoint="moved", method="POST", request_params={"a": 1}))
    home.reply("/moved", 302, headers={"Location": "/ready"})
    assert "redirected more than 3" in fails(backend.sensor(extra_options={"max_redirects": 3}))


def test_tls_options(backend, certificate, stack, define):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(*certificate)
    server = stack.enter_context(Api(context))
    sensor = backend.sensor(http_conn_id="source", deferrable=True)
    define(server.connection())
    assert "certificate" in fails(sensor, on_wait=pytest.fail)
    define(server.connection(extra={"verify": False}))
    assert is_absent(backend.sensor(http_conn_id="source"))
    define(server.connection(extra={"verify": certificate[0], "cert": list(certificate)}))
    context.load_verify_locations(certificate[0])
    context.verify_mode = ssl.CERT_REQUIRED
    backend.check(succeeds(sensor, on_wait=lambda: server.reply("/ready")))


def test_the_connections_proxy_is_used(backend, stack):
    proxy = stack.enter_context(Api())
    proxy.reply("/ready")
    backend.redefine(extra={"proxies": {"http": f"http://127.0.0.1:{proxy.port}"}})
    backend.check(succeeds(backend.sensor()))
    assert backend.server.requests == []


def test_ordinary_arguments_are_not_taken_for_secrets(backend):
    params = [("author", "Bearer of news"), ("design", '{"auth_status": "ok"}'), ("next", "http://a:80/@b")]
    assert defer(backend.sensor(request_params=params)).triggers[0][0].endswith(".HttpTrigger")


def test_an_expression_that_does_not_fit_the_body_does_not_quote_it(backend):
    backend.server.reply("/ready", 202)
    answer = lambda: backend.server.reply("/ready", 200, {"result": {"ticket": "tell-nobody"}})  # noqa: E731
    run = run_sensor(backend.sensor(success_when="contains(result, 'done')", deferrable=True), on_wait=answer)
    assert "contains() takes array or string, not object" in str(run.error)
    assert "tell-nobody" not in json.dumps([run.events, str(run.error)])


def test_a_callable_gets_what_requests_would_give_it(backend):
    def describe(response):
        each = [(r.status_code, r.url, r.text, dict(r.cookies), len(r.history)) for r in response.history]
        seen.append((each, response.url, response.text, dict(response.cookies), response.headers["X-Long"]))
        return response.elapsed.total_seconds() > 0

    def with_cookie(request):
        return web.Response(
            text=request.headers.get("Cookie"), headers={"X-Long": "x" * 9000, "Set-Cookie": "b=2"}
        )

    seen = []
    backend.server.reply("/ready", 302, "moved", {"Location": "/next", "Set-Cookie": "session=1; Path=/"})
    backend.server.handlers["/next"] = with_cookie
    succeeds(backend.sensor(response_check=describe), on_wait=pytest.fail)
    make(OfficialSensor, **backend.arguments, response_check=describe).execute({})
    assert seen[0] == seen[1]
    assert (len(seen[0][0]), seen[0][2]) == (1, "session=1")


def test_a_cookie_does_not_follow_a_redirect_to_another_port(backend, stack):
    other = stack.enter_context(Api())
    other.reply("/there")
    headers = {"Location": f"http://127.0.0.1:{other.port}/there", "Set-Cookie": "session=1"}
    backend.server.reply("/ready", 302, headers=headers)
    succeeds(backend.sensor(headers={"Cookie": "own=1"}))
    assert "Cookie" not in other.requests[0].headers


@pytest.mark.parametrize("timeout", [0.2, (None, 0.2), "0.2"])
def test_timeout_limits_a_silence(backend, timeout):
    backend.proxy.fail("hang")
    assert "SocketTimeoutError" in fails(backend.sensor(extra_options={"timeout": timeout}, timeout=0))


def test_a_refusal_is_explained_by_the_worker_but_not_in_the_event(backend):
    refuse = lambda: backend.server.reply("/ready", 400, {"why": "no such day", "token": "tell-nobody"})  # noqa: E731
    run = run_sensor(backend.sensor(deferrable=True), on_wait=refuse)
    assert "400 Bad Request: {'why': 'no such day', 'token': '***'}" in str(run.error)
    assert "no such day" not in json.dumps(run.events)
