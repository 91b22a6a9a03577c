"""The triggerer never holds many large results together."""

import tracemalloc
from contextlib import contextmanager

import pytest
from aiohttp import web

from tests import backends
from tests.sharing import opened, together
from tests.support import defer, on, watch

pytestmark = pytest.mark.slow


@contextmanager
def at_most(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


@on(backends.Http)
async def test_large_bodies_are_parsed_one_at_a_time(backend):
    body = b'{"state": "done", "log": "' + b"x" * 4_000_000 + b'"}'
    (path := backend.fixture("tmp_path") / "body").write_bytes(body)
    backend.server.handlers["/ready"] = lambda _: web.FileResponse(path)
    sensors = [backend.sensor(request_params={"n": n}, success_when="state == 'done'") for n in range(16)]
    async with opened(backend) as shared:
        await shared.check([sensors[0].condition()])
        with at_most(45):  # each takes 12 MB to parse
            answers = await shared.check([sensor.condition() for sensor in sensors])
    assert [answer.state for answer in answers] == ["found"] * 16


@on(backends.Redis)
async def test_large_values_are_read_a_few_at_a_time(backend):
    keys = [f"{backend.name}{n}" for n in range(160)]
    backend.client.mset(dict.fromkeys(keys, "x" * 250_000))
    conditions = [backend.sensor(key=key).condition() for key in keys]
    async with opened(backend) as shared:
        with at_most(25):  # of 40 MB
            answers = await together(shared, conditions)
    backend.client.delete(*keys)
    assert [answer.value["key"] for answer in answers] == keys


@on(backends.PostgresAudit)
async def test_wide_audit_rows_are_dropped_as_they_come_and_read_again_by_a_worker(backend):
    backend.redefine(port=backend.server.port)  # the proxy would hold here what has not been read yet
    backend.execute(f"ALTER TABLE {backend.name} ADD report text DEFAULT repeat('x', 200000)")
    run = defer(backend.sensor(match={"n": 1}))
    backend.execute(f"INSERT INTO {backend.name} (n, status) SELECT generate_series(1, 300), 'success'")
    conditions = [backend.sensor(match={"n": n + 1}).condition() for n in range(300)]
    async with opened(backend) as shared:
        with at_most(25):  # of 60 MB
            answers = await together(shared, conditions)
    assert [answer.value["n"] for answer in answers] == list(range(1, 301))
    assert len(run.resume(await watch(run)).value["report"]) == 200_000
