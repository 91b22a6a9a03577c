"""Real servers that die, hang, reset, throttle and change their passwords in the middle of a wait."""

import asyncio

import pytest

from airflow_deferral_provider._airflow import connections
from airflow_deferral_provider._triggerer import metrics
from airflow_deferral_provider._triggerer.scheduler import Scheduler
from airflow_deferral_provider.sensors import CheckSensor
from dev.harness.servers import Redis
from tests import backends, checks
from tests.support import answered, defer, fails, make, on, succeeds, until, watch

pytestmark = pytest.mark.slow

RESTARTABLE = [backends.Minio, backends.PostgresAudit, backends.PostgresSql, backends.Redis]
BEHIND_PGBOUNCER = [backends.PgBouncerAudit, backends.PgBouncerSql]
ON_MARIADB = [backends.MariaAudit, backends.MariaSql]


async def waiting(backend, **arguments):
    run = defer(backend.sensor(**arguments))
    event = watch(run)
    await until(answered)
    return run, event


@on(*RESTARTABLE, *ON_MARIADB, *BEHIND_PGBOUNCER)
async def test_a_server_that_is_killed_and_restarted(backend, logs):
    run, event = await waiting(backend)
    backend.server.kill()
    try:
        await until(lambda: logs.warnings)
        assert defer(backend.sensor()).triggers[0][1]["outage_since"]  # a task that starts meanwhile
    finally:
        await asyncio.to_thread(backend.server.start)
    backend.arrive()
    backend.check(run.resume(await event).value)


@on(*RESTARTABLE, *ON_MARIADB, backends.Http)
@pytest.mark.parametrize("fault", ["hang", "reset"])
async def test_a_server_that_never_answers_or_resets_mid_reply(backend, fault, configure, logs):
    configure(request_timeout=1)
    run, event = await waiting(backend)
    with backend.proxy.failing(fault):
        await until(lambda: logs.warnings)
        attempts = backend.proxy.connections
        await until(lambda: backend.proxy.connections > attempts)
        defer(backend.sensor())
    backend.arrive()
    backend.check(run.resume(await event).value)


@on(backends.Minio, backends.Http)
async def test_throttling(backend, logs):
    run, event = await waiting(backend)
    with backend.proxy.failing("throttle"):
        await until(lambda: logs.warnings)
    assert "503" in logs.warnings[0]
    backend.arrive()
    backend.check(run.resume(await event).value)


@on(backends.RedisCluster)
async def test_a_cluster_node_that_is_killed_and_restarted(backend, logs):
    run, event = await waiting(backend)
    port = backend.client.get_node_from_key(backend.name).port
    [node] = [node for node in backend.server.nodes if node.port == port]
    node.kill()
    try:
        await until(lambda: logs.warnings)
    finally:
        await asyncio.to_thread(backend.server.start)
    backend.client = backend.server.client()
    backend.arrive()
    backend.check(run.resume(await event).value)


@on(*RESTARTABLE)
async def test_credentials_rotated_mid_wait_are_picked_up_without_a_worker(backend):
    backend.rotate_password("first-own-password")
    run, event = await waiting(backend)
    try:
        backend.rotate_password("second-own-password")
        await until(answered)
        backend.arrive()
        backend.check(run.resume(await event).value)
    finally:
        backend.rotate_password(None)
    assert run.worker_runs == 2


@on(backends.Minio)
async def test_ambient_credentials_that_expire_are_read_again(backend, monkeypatch):
    backend.redefine(login=None, password=None)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", backend.server.login)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", backend.server.password)
    _, event = await waiting(backend)
    try:
        backend.rotate_password("second-own-password")
        backend.redefine(login=None, password=None)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "second-own-password")
        backend.arrive()
        assert (await event)["status"] == "found"
    finally:
        backend.rotate_password(None)


@on(*RESTARTABLE)
async def test_a_hung_server_delays_only_its_own_waits(backend, request):
    stuck = type(backend)(request)
    hung = [watch(run) for run in [defer(stuck.sensor()) for _ in range(2)]]
    run, event = await waiting(backend)
    stuck.proxy.fail("hang")
    # Not a further request: the hang may catch the reply to one that is already in flight.
    await until(lambda: stuck.proxy.swallowed)
    backend.arrive()
    backend.check(run.resume(await event).value)
    assert not any(task.done() for task in hung)
    assert answered()  # so the hung request has not reached its time limit


@on(backends.PostgresSql)
def test_a_loop_that_ends_while_a_query_hangs_leaves_no_task_behind(backend):
    """Left to the garbage collector, one of asgiref's would write its context variables into other code."""

    async def end_during_a_hang():
        await waiting(backend)
        backend.proxy.fail("hang")
        await until(lambda: backend.proxy.swallowed)
        return asyncio.get_running_loop()

    assert asyncio.all_tasks(asyncio.run(end_during_a_hang())) == set()


@on(backends.PostgresSql, backends.PostgresAudit, *ON_MARIADB)
async def test_a_slow_query_is_cancelled_on_the_server_and_delays_no_neighbour(backend, configure, logs):
    configure(request_timeout=2)
    slow = backend.slow_sensor()
    quick = defer(backend.sensor())
    slow_run = defer(slow)
    assert "request_timeout" in logs.warnings[0]
    await until(lambda: not backend.slow_queries())

    event, _ = watch(quick), watch(slow_run)
    await until(backend.slow_queries)
    [first] = backend.slow_queries()
    backend.arrive()
    assert (await event)["status"] == "found"
    await until(lambda: first not in backend.slow_queries())


@on(*BEHIND_PGBOUNCER)
async def test_many_rounds_behind_pgbouncer_in_transaction_mode(backend, logs):
    runs = [defer(backend.sensor(notify_channel=channel)) for channel in (None, "never_delivered")]
    requests = backend.proxy.requests
    events = [watch(run) for run in runs]
    await until(lambda: backend.proxy.requests > requests + 40)
    backend.arrive()
    assert [event["status"] for event in await asyncio.gather(*events)] == ["found", "found"]
    assert logs.warnings == []


@on(backends.Redis)
async def test_a_cancelled_wait_is_no_longer_checked(backend):
    _, event = await waiting(backend)
    event.cancel()
    await asyncio.gather(event, return_exceptions=True)
    [group] = Scheduler.current().groups.values()
    assert not group.entries
    assert not group._topics


@on(backends.Redis)
async def test_metrics_show_waits_checks_and_an_outage(backend, monkeypatch):
    sent, real = {}, metrics.Stats

    class Spy:
        def __getattr__(self, kind):
            def send(name, value, **options):
                getattr(real, kind)(name, value, **options)
                assert options in ({}, {"tags": {"source": "RedisSource"}})
                sent[name.removeprefix("deferral.")] = value

            return send

    monkeypatch.setattr(metrics, "Stats", Spy())
    monkeypatch.setattr("airflow_deferral_provider._triggerer.scheduler.group.HEARTBEAT", 0.1)
    _, event = await waiting(backend)
    with backend.proxy.failing("refuse"):
        await until(lambda: sent.get("outages") == 1 and sent["waits"] == 1 and sent.get("errors.passing"))
    backend.arrive()
    await event
    await until(lambda: sent["outages"] == sent["waits"] == 0)
    page = (backends.ROOT / "docs/guides/operations.md").read_text()
    assert {"checks", "batches", "batch_size", "lateness"} <= set(sent)
    assert [name for name in sent if f"`deferral.{name}`" not in page] == []


@on(backends.Redis)
async def test_a_trigger_never_answers_from_an_older_connection_than_its_worker_used(backend, stack):
    _, neighbour = await waiting(backend, key="never")
    for _ in range(2):
        old, new = backend.server, stack.enter_context(Redis())
        old.client().set(backend.name, "from the old server")
        backend.connect(new)
        run = defer(backend.sensor())
        event = watch(run)
        await until(lambda: event.done() or len(answered()) == 2)  # noqa: B023
        new.client().set(backend.name, "ready")
        backend.check(run.resume(await event).value)
    assert not neighbour.done()


@on(backends.Redis)
async def test_waits_whose_workers_had_the_same_connection_cost_no_look_up(backend, monkeypatch):
    await waiting(backend)
    monkeypatch.setattr(connections, "aget", pytest.fail)
    event = watch(defer(backend.sensor()))
    backend.arrive()
    assert (await event)["status"] == "found"


@on(backends.PostgresSql)
def test_a_check_that_uses_a_databases_hook_waits_an_outage_out(backend, mode):
    def recover():
        backend.proxy.fail(None)
        backend.arrive()

    query = {"conn_id": backend.arguments["conn_id"], "sql": f"SELECT max(n) FROM {backend.name}"}
    backend.proxy.fail("refuse")
    assert succeeds(make(CheckSensor, check=checks.select, check_kwargs=query, **mode), on_wait=recover) == 7
    assert "syntax" in fails(make(CheckSensor, check=checks.select, check_kwargs=query | {"sql": "SELEKT"}))
