"""A request that is sent again gives the answer that a new one would."""

import base64
import ssl

import pytest
from aiohttp import web

from airflow_deferral_provider._backends.http import client as http_client
from dev.harness.api import Api
from tests import backends
from tests.sharing import opened, spy_on_s3, together
from tests.support import on


async def state(shared, backend, **arguments):
    [outcome] = await together(shared, [backend.sensor(**arguments).condition()])
    return outcome.message if outcome.is_fault else outcome.state


def call_ids(server):
    """botocore gives each of its calls a new one."""
    return [each.headers["amz-sdk-invocation-id"] for each in server.requests if each.target.endswith(".csv")]


def stand_in_for_s3(backend, stack, tls=None, **extra):
    server = stack.enter_context(Api(tls))
    server.reply(f"/{backend.name}")
    endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{server.port}"
    backend.redefine(extra=backend.connection["extra"] | {"endpoint_url": endpoint} | extra)
    return server


@on(backends.Minio)
@pytest.mark.parametrize("key", ["in/data.csv", "in/a b+é%2F?#.csv"])
async def test_a_missing_key_is_signed_once_and_seen_when_it_arrives(backend, key):
    async with opened(backend) as shared:
        calls = spy_on_s3(shared)
        assert [await state(shared, backend, bucket_key=key) for _ in range(4)] == ["not_yet"] * 4
        assert calls["head_object"] == 1
        backend.put(key)
        assert await state(shared, backend, bucket_key=key) == "found"
        assert await state(shared, backend, bucket_key=key + "x") == "not_yet"


@on(backends.Minio)
async def test_a_wait_outlives_the_credentials_that_signed_its_request(backend):
    async with opened(backend) as shared:
        assert [await state(shared, backend) for _ in range(2)] == ["not_yet"] * 2
        try:
            backend.rotate_password("the-next-s3cret-pw")
            assert await state(shared, backend) == "not_yet"
            backend.arrive()
            assert await state(shared, backend) == "found"
        finally:
            backend.rotate_password(None)


@on(backends.Minio)
@pytest.mark.parametrize("fault", ["refuse", "throttle"])
async def test_an_outage_is_not_read_as_still_missing(backend, fault):
    async with opened(backend) as shared:
        assert [await state(shared, backend) for _ in range(2)] == ["not_yet"] * 2
        with backend.proxy.failing(fault):
            [outcome] = await together(shared, [backend.sensor().condition()])
        assert outcome.passing
        assert await state(shared, backend) == "not_yet"


@on(backends.Minio)
async def test_a_policy_that_refuses_repeats_is_asked_once(backend, stack):
    server = stand_in_for_s3(backend, stack)

    def refuse_repeats(_):
        *earlier, this = call_ids(server)
        return web.Response(status=403 if this in earlier else 404)

    server.handlers[f"/{backend.name}/in/data.csv"] = refuse_repeats
    async with opened(backend) as shared:
        assert [await state(shared, backend) for _ in range(5)] == ["not_yet"] * 5
    assert (len(set(call_ids(server))), len(call_ids(server))) == (5, 6)


@on(backends.Minio)
@pytest.mark.parametrize("route", ["proxy", "certificate"])
async def test_a_repeat_takes_the_route_of_the_request(backend, stack, certificate, route):
    if route == "proxy":
        server = stack.enter_context(Api())
        server.reply(f"/{backend.name}")
        config = {"proxies": {"http": f"http://user:pw@127.0.0.1:{server.port}"}}
        backend.redefine(extra=backend.connection["extra"] | {"config_kwargs": config})
    else:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(*certificate)
        server = stand_in_for_s3(backend, stack, context, verify=certificate[0])
    async with opened(backend) as shared:
        assert [await state(shared, backend) for _ in range(3)] == ["not_yet"] * 3
    first, *repeated = (each for each in server.requests if each.target.endswith(".csv"))
    assert [(each.target, dict(each.headers)) for each in repeated] == [
        (first.target, dict(first.headers))
    ] * 2
    assert backend.proxy.connections == 0


@on(backends.Http)
async def test_an_http_request_is_prepared_once(backend, monkeypatch):
    prepared, first_hop = [], http_client.Client.first_hop
    monkeypatch.setattr(
        http_client.Client, "first_hop", lambda *given: prepared.append(1) or first_hop(*given)
    )
    async with opened(backend) as shared:
        for day in (1, True) * 3:
            assert await state(shared, backend, request_params={"day": day}) == "not_yet"
    assert [each.target for each in backend.server.requests] == ["/ready?day=1", "/ready?day=True"] * 3
    assert len(prepared) == 2


@on(backends.Http)
async def test_a_new_password_in_netrc_is_used_at_once(backend, monkeypatch, tmp_path):
    monkeypatch.setenv("NETRC", str(netrc := tmp_path / "netrc"))
    backend.redefine(login=None, password=None)
    async with opened(backend) as shared:
        for password in ("first", "second"):
            netrc.write_text(f"machine 127.0.0.1 login me password {password}")
            wanted = f"Basic {base64.b64encode(f'me:{password}'.encode()).decode()}"
            backend.server.handlers["/ready"] = lambda request, wanted=wanted: web.Response(
                status=404 if request.headers["Authorization"] == wanted else 401
            )
            assert await state(shared, backend) == "not_yet"
