"""With an hour between polls, only a notification can end these waits."""

import asyncio
import logging
import shutil

import pytest

from airflow_deferral_provider._backends.redis import push
from airflow_deferral_provider._triggerer.scheduler import Scheduler
from tests import backends
from tests.support import answered, defer, fails, on, until, watch

RARELY = {"poke_interval": 10**9, "timeout": 3600}
POSTGRES = [backends.PostgresAudit, backends.PostgresSql]


def group():
    [only] = Scheduler.current().groups.values()
    return only


async def listening():
    """Until the check that follows a subscription is over, after which nothing but a push brings one."""
    await until(answered)
    await until(lambda: group()._push_at > 0)
    await settled()


async def settled():
    await until(lambda: all((entry.due or 0) > group()._now() + 60 for entry in group().entries.values()))


async def start(backend, **arguments):
    run = defer(backend.sensor(**RARELY, **arguments))
    event = watch(run)
    await listening()
    return run, event


async def reconnected(disconnect):
    pushed = group()._push_at
    disconnect()
    await until(lambda: group()._push_at > pushed)
    await settled()


@pytest.fixture(params=["tracking", "keyspace", "keyspace, with CONFIG and CLIENT refused"])
def pushing_redis(request, backend):
    admin = backend.client
    admin.config_set("notify-keyspace-events", "KA" if "keyspace" in request.param else "")
    before = admin.config_get("*")
    rules = ["-config", "-client"] if "refused" in request.param else []
    admin.execute_command(
        "ACL", "SETUSER", f"u{backend.name}", "on", ">own-password", "+@all", "~*", "&*", *rules
    )
    backend.redefine(login=f"u{backend.name}", password="own-password")
    yield request.param
    assert admin.config_get("*") == before
    admin.config_set("notify-keyspace-events", "")


@on(backends.Redis)
async def test_redis_pushes_the_awaited_key_alone(backend, pushing_redis):
    run, event = await start(backend)
    channel = "__redis__:invalidate" if pushing_redis == "tracking" else f"__keyspace@0__:{backend.name}"
    assert backend.client.pubsub_channels() == [channel.encode()]
    assert backend.client.pubsub_numpat() == 0
    backend.arrive()
    payload = await event
    backend.remove()
    backend.check(run.resume(payload).value)


@on(backends.Redis)
async def test_redis_goes_on_pushing_after_a_near_miss_and_a_lost_connection(backend, pushing_redis):
    _, event = await start(backend)
    await reconnected(backend.client.pipeline().set(backend.name, 1).delete(backend.name).execute)
    await reconnected(lambda: backend.client.client_kill_filter(user=f"u{backend.name}"))
    backend.arrive()
    assert (await event)["status"] == "found"


@on(backends.RedisCluster)
async def test_a_cluster_pushes_from_every_node(backend):
    keys = [f"{backend.name}{n}" for n in range(30)]
    assert len({backend.client.get_node_from_key(key).name for key in keys}) == 3
    events = [watch(run) for run in [defer(backend.sensor(**RARELY, key=key)) for key in keys]]
    await listening()
    for key in keys:
        backend.client.set(key, 1)
    assert {event["status"] for event in await asyncio.gather(*events)} == {"found"}


@on(backends.File)
@pytest.mark.parametrize(
    ("arguments", "path"),
    [
        ({"filepath": "data.csv"}, "data.csv"),
        ({"filepath": "a/b/c/*.csv"}, "a/b/c/data.csv"),
        ({"filepath": "*/b/data.csv"}, "a/b/data.csv"),
        ({"filepath": "a/**/*.csv", "recursive": True}, "a/b/c/data.csv"),
        ({"filepath": "a"}, "a/b/data.csv"),
    ],
)
async def test_files_are_pushed_also_in_folders_that_do_not_exist_yet(backend, arguments, path):
    _, event = await start(backend, **arguments)
    for folder in reversed((backend.folder / path).parents):
        if not folder.exists():
            await reconnected(folder.mkdir)
    backend.put(path)
    assert (await event)["status"] == "found"


@on(backends.File)
async def test_a_folder_that_is_replaced_is_watched_again(backend):
    folder = backend.folder / "in"
    folder.mkdir()
    _, event = await start(backend, filepath="in/data.csv")
    await reconnected(lambda: (shutil.rmtree(folder), folder.mkdir()))
    backend.put("in/data.csv")
    assert (await event)["status"] == "found"


@on(backends.File)
async def test_at_the_watch_limit_files_are_polled(backend, monkeypatch):
    warnings = []

    def refuse(*arguments):
        raise OSError("OS file watch limit reached.")

    monkeypatch.setattr("watchfiles._rust_notify.RustNotify", refuse)
    logger = logging.getLogger("airflow_deferral_provider._triggerer.listener")
    monkeypatch.setattr(logger, "warning", lambda message, *values: warnings.append(message % values))
    event = watch(defer(backend.sensor()))
    await until(lambda: warnings)
    backend.arrive()
    assert (await event)["status"] == "found"
    assert ["only polled" in warning and "watch limit" in warning for warning in warnings] == [True]


@on(*POSTGRES)
async def test_postgres_pushes_with_the_sql_from_the_docs(backend):
    page = (backends.ROOT / "docs/reference/sensors/audit-table.md").read_text()
    sql = page.partition("```sql\n")[2].partition("```")[0]
    backend.execute(sql.replace("ops.load_audit", backend.name).replace("ops.", backend.name))
    run, event = await start(backend, notify_channel="load_audit")
    backend.arrive()
    backend.check(run.resume(await event).value)


@on(*POSTGRES)
async def test_one_listener_serves_the_group_and_checks_everything_after_reconnecting(backend):
    channels = [f'{backend.name} "{n}"; --' for n in range(3)]
    events = [
        watch(run) for run in [defer(backend.sensor(**RARELY, notify_channel=name)) for name in channels]
    ]
    await listening()
    listeners = f"FROM pg_stat_activity WHERE query LIKE 'LISTEN%{backend.name}%'"
    assert backend.execute(f"SELECT count(*) {listeners}") == [(1,)]
    backend.arrive()  # and nobody says so
    backend.execute(f"SELECT pg_terminate_backend(pid) {listeners}")
    assert {event["status"] for event in await asyncio.gather(*events)} == {"found"}


@on(backends.SqliteAudit, backends.SqliteSql)
def test_notify_channel_is_refused_on_other_databases(backend):
    assert "only on a PostgreSQL" in fails(backend.sensor(notify_channel="loads"))


@on(backends.Redis)
@pytest.mark.parametrize(("refused", "words"), [(["-config"], "will not say"), ([], "notifications are off")])
async def test_a_redis_that_cannot_push_is_warned_of(backend, refused, words, monkeypatch):
    warnings = []
    monkeypatch.setattr(push.log, "warning", lambda message, *values: warnings.append(message % values))
    rules = ["on", ">own-password", "+@all", "~*", "&*", "-client", *refused]
    backend.client.execute_command("ACL", "SETUSER", f"u{backend.name}", *rules)
    backend.redefine(login=f"u{backend.name}", password="own-password")
    event = watch(defer(backend.sensor()))
    await until(lambda: warnings)
    backend.arrive()
    assert (await event)["status"] == "found"
    assert [words in warning for warning in warnings] == [True]
