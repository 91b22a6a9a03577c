"""A trigger sees what a fresh worker would see, at most one lifetime of its source later."""

import asyncio
import itertools
import shutil
import ssl

import pytest
from aiohttp import web

from airflow_deferral_provider._triggerer.scheduler import Scheduler
from airflow_deferral_provider.sources import Source
from airflow_deferral_provider.testing import FakeClock, run_sensor
from dev.harness.api import Api
from dev.harness.servers import Postgres, Redis
from tests import backends
from tests.certificates import new_certificate
from tests.servers.triggerer.test_faults import waiting
from tests.support import answered, defer, on, until

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def short_lives(monkeypatch):
    monkeypatch.setattr(Source, "lifetime", 0.6)


def shared():
    [group] = Scheduler.current().groups.values()
    return group.backend


async def renewed():
    first = shared()._runner
    await until(lambda: shared()._runner not in (first, None))


@on(backends.PostgresSql)
async def test_an_address_that_moves_to_a_new_server_while_the_old_one_stays_up(backend, stack):
    _, event = await waiting(backend)
    backend.server = await asyncio.to_thread(stack.enter_context, Postgres(cheap_logins=True))
    backend.execute(f"CREATE TABLE {backend.name} AS SELECT '2024-01-31'::date AS day, 'success' status, 7 n")
    backend.proxy.target_port = backend.server.port
    assert (await event)["status"] == "found"


@on(backends.Minio)
async def test_rotated_keys_in_a_file_are_read_though_a_refusal_means_missing(backend, monkeypatch, tmp_path):
    def write_keys(secret):
        lines = ["[default]", f"aws_access_key_id={backend.server.login}", f"aws_secret_access_key={secret}"]
        (tmp_path / "keys").write_text("\n".join(lines))

    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    backend.redefine(login=None, password=None)
    write_keys("revoked")
    backend.arrive()
    _, event = await waiting(backend, forbidden_means_missing=True)
    write_keys(backend.server.password)
    assert (await event)["status"] == "found"


@on(backends.Http)
async def test_a_rotated_client_certificate_is_read(backend, stack, certificate, tmp_path_factory):
    old, new = (new_certificate(tmp_path_factory.mktemp(name), name) for name in ("old", "new"))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(*certificate)
    tls.verify_mode = ssl.CERT_REQUIRED
    for each in (old, new):
        tls.load_verify_locations(each[0])
    backend.connect(stack.enter_context(Api(tls)))
    backend.server.handlers["/ready"] = lambda sent: web.Response(
        status=200 if "new" in str(sent.certificate["subject"]) else 404
    )
    _, event = await waiting(backend, extra_options={"verify": certificate[0], "cert": list(old)})
    for source, target in zip(new, old, strict=True):
        shutil.copy(source, target)
    assert (await event)["status"] == "found"


@on(backends.Minio, backends.ObjectStorage)
async def test_a_bucket_that_goes_is_noticed(backend):
    _, event = await waiting(backend)
    backend.client.delete_bucket(Bucket=backend.name)
    assert backend.name in (await event)["error"]


@on(backends.PostgresSql, backends.PostgresAudit, backends.Http, backends.Minio)
async def test_what_lies_idle_is_closed_and_opened_again_for_the_next_check(backend):
    _, event = await waiting(backend, poke_interval=10**6)
    await until(lambda: backend.proxy.open_connections == 0)
    backend.arrive()
    [group] = Scheduler.current().groups.values()
    group._notify(*group.entries.values())
    assert (await event)["status"] == "found"


@on(backends.Redis, backends.File)
async def test_listening_goes_on_with_each_new_client(backend):
    _, event = await waiting(backend, poke_interval=10**6)
    await renewed()
    await renewed()
    backend.arrive()
    assert (await event)["status"] == "found"


@on(backends.PostgresSql)
async def test_a_check_may_outlast_its_client(backend, logs):
    _, event = await waiting(
        backend, sql=f"SELECT n FROM {backend.name} WHERE pg_sleep(n / 4.0) IS NOT NULL", parameters=None
    )
    backend.arrive()
    assert ((await event)["status"], logs.warnings) == ("found", [])


@on(backends.Redis)
async def test_a_connection_that_can_no_longer_be_looked_up_is_an_outage(
    backend, monkeypatch, logs, no_metadata_database
):
    monkeypatch.setattr("airflow_deferral_provider._triggerer.shared_source.RETRY_OPEN_AFTER", 0.1)
    _, event = await waiting(backend)
    monkeypatch.delenv(f"AIRFLOW_CONN_CONN_{backend.name.upper()}")
    await until(lambda: logs.warnings)
    backend.arrive()
    assert "isn't defined" in logs.warnings[0]
    assert not (event.done() or answered())
    backend.redefine()
    assert (await event)["status"] == "found"


@on(backends.Http)
def test_with_teams_a_worker_confirms_what_other_credentials_have_found(backend, monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__MULTI_TEAM", "True")
    run = defer(backend.sensor())
    backend.server.handlers["/ready"] = lambda _: web.Response()
    event = run.run_trigger()
    backend.server.handlers["/ready"] = lambda _: web.Response(status=404)
    assert run.resume(event).state == "deferred"


@on(backends.Redis)
def test_an_answer_from_another_server_than_the_workers_does_not_count(backend, stack, logs):
    """As for a team's own connection, which a triggerer cannot see."""
    other = stack.enter_context(Redis())
    other.client().set(backend.name, "another team's")
    run = defer(backend.sensor())
    backend.redefine(**other.connection())
    event = run.run_trigger()
    backend.redefine()
    assert run.resume(event).state == "deferred"
    assert "another address, login or extras" in logs.warnings[0]
    backend.arrive()
    backend.check(run.resume_without_event().value)


@on(backends.File)
def test_with_no_triggerer_left_a_worker_looks_after_about_an_hour_and_no_two_together(backend):
    timeouts = [defer(backend.sensor(timeout=7 * 86400)).pause.timeout.total_seconds() for _ in range(20)]
    assert 0.8 * 3600 <= min(timeouts) < min(timeouts) + 300 < max(timeouts) <= 1.2 * 3600 + 10


@on(backends.File)
def test_those_looks_come_at_intervals_that_double(backend):
    run = run_sensor(backend.sensor(timeout=7 * 86400, deferrable=True), clock=FakeClock())
    times = [arguments["recheck_at"] for _, arguments in run.triggers]
    gaps = [later - earlier for earlier, later in itertools.pairwise(times[:-1])]
    assert run.worker_runs == 9
    assert [round(later / earlier) for earlier, later in itertools.pairwise(gaps)] == [2] * 5
