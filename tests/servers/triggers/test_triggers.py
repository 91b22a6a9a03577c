"""Triggers as Airflow stores and runs them."""

import asyncio
import pkgutil
from contextlib import contextmanager

from airflow.models.trigger import Trigger
from blockbuster import blockbuster_ctx

from airflow_deferral_provider._triggerer.scheduler import Scheduler
from tests import backends
from tests.backends import ALL, ON_A_SERVER, WITH_A_CONNECTION
from tests.support import defer, on, until, watch


@contextmanager
def no_blocking():
    with blockbuster_ctx() as guard:
        for function in guard.functions.values():
            function.can_block_in("s3/client.py", "make_client")  # a thread with a loop of its own
            function.can_block_in("fsspec/asyn.py", "_runner").can_block_in(
                "_object_storage.py", "_check_in_thread"
            )  # likewise
        yield


@on(*(backend for backend in ALL if backend is not backends.Check))  # test_stored.py has a helper's trigger
def test_a_trigger_round_trips_through_airflows_serializer(backend):
    run = defer(backend.sensor())
    classpath, arguments = run.triggers[0]
    is_ours = backend.sensor_class.__module__.startswith("airflow_deferral_provider.")
    name = backend.sensor_class.__name__.removesuffix("Sensor") if is_ours else "Source"
    assert classpath == f"airflow_deferral_provider.triggers.{name}Trigger"
    row = Trigger.from_object(run.trigger())
    assert pkgutil.resolve_name(row.classpath)(**row.kwargs).serialize() == (classpath, arguments)


@on(*WITH_A_CONNECTION)
async def test_a_trigger_never_blocks_the_loop(backend):
    run = defer(backend.sensor())
    backend.arrive()
    with no_blocking():
        event = await watch(run)
    assert event["status"] == "found", event


@on(backends.S3)
async def test_a_role_is_assumed_and_refreshed_off_the_loop(backend, monkeypatch):
    from airflow.providers.amazon.aws.hooks.base_aws import BaseSessionFactory

    # botocore refreshes credentials that have under 15 minutes left, so these are refreshed every time.
    role = {
        "role_arn": "arn:aws:iam::123456789012:role/reader",
        "assume_role_kwargs": {"DurationSeconds": 900},
        "service_config": {"sts": {"endpoint_url": backend.server.endpoint}},
    }
    backend.redefine(extra=backend.connection["extra"] | role)
    run = defer(backend.sensor())
    backend.arrive()
    assumed, assume = [], BaseSessionFactory._assume_role
    monkeypatch.setattr(
        BaseSessionFactory, "_assume_role", lambda *a, **k: assumed.append(1) or assume(*a, **k)
    )
    with no_blocking():
        assert (await watch(run))["status"] == "found"
    assert len(assumed) >= 2


@on(*ON_A_SERVER)
async def test_waits_share_a_client_which_closes_after_the_last(backend, monkeypatch):
    monkeypatch.setattr("airflow_deferral_provider._triggerer.scheduler.group.LINGER", 0)
    monkeypatch.setattr("airflow_deferral_provider._triggerer.scheduler.group.HEARTBEAT", 0.1)
    run = defer(backend.sensor())
    connections, requests = backend.proxy.connections, backend.proxy.requests
    events = [watch(run) for _ in range(50)]
    await until(lambda: backend.proxy.requests > requests + 5)
    events.pop().cancel()
    assert len(Scheduler.current().groups) == 1
    backend.arrive()
    assert {event["status"] for event in await asyncio.gather(*events)} == {"found"}
    assert backend.proxy.requests < requests + 50
    assert backend.proxy.connections < connections + 25  # moto closes each after one request
    await until(lambda: not Scheduler.current().groups and backend.proxy.open_connections == 0)
