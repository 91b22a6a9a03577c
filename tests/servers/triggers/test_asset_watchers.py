import asyncio
import json
import logging
import os
import pkgutil
import threading
import time
import tracemalloc
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

import pytest

from airflow_deferral_provider import triggers
from airflow_deferral_provider._triggerer import asset_watcher
from airflow_deferral_provider.triggers.arrivals import ArrivalTrigger
from tests import backends
from tests.support import answered, arrivals_in, on, until
from tests.versions import AIRFLOW

STORES = [backends.Minio, backends.File, backends.PostgresAudit, backends.SqliteAudit, backends.MariaAudit]


class Store(dict):
    """Stands in for the asset state store of Airflow 3.3.0, which blocks. tests/e2e uses the real ones."""

    def get(self, key):
        assert threading.current_thread() is not threading.main_thread()
        return json.loads(super().get(key, "null"))

    def set(self, key, value):
        assert threading.current_thread() is not threading.main_thread()
        self[key] = json.dumps(value)


class Scene:
    def __init__(self, backend):
        self.backend, self.store, self.events = backend, Store(), []
        self.is_table = isinstance(backend, backends.Database)
        if self.is_table:
            backend.execute(f"CREATE TABLE {backend.name}_log (name text, status text, at timestamp)")

    def trigger(self):
        backend, arguments = self.backend, self.backend.arguments
        if self.is_table:
            where = {
                "conn_id": arguments["conn_id"],
                "audit_table": f"{backend.name}_log",
                "time_column": "at",
            }
            return triggers.NewAuditRowTrigger(**where, poke_interval=0.1)
        if isinstance(backend, backends.File):
            return triggers.NewFileTrigger(
                filepath="in", fs_conn_id=arguments["fs_conn_id"], poke_interval=0.1, quiet_period=0.05
            )
        where = {"bucket_key": f"s3://{backend.name}/in/*", "aws_conn_id": arguments["aws_conn_id"]}
        return triggers.NewS3ObjectTrigger(**where, poke_interval=0.1)

    def add(self, name, version=1, age=0, status="success"):
        if self.is_table:
            at = (datetime.now(UTC) - timedelta(seconds=age - version)).strftime("%Y-%m-%d %H:%M:%S")
            self.backend.execute(f"INSERT INTO {self.backend.name}_log VALUES ('{name}', '{status}', '{at}')")
        elif isinstance(self.backend, backends.File):  # moved in whole, with its old time
            self.backend.put("staged", b"x" * version)
            os.utime(self.backend.folder / "staged", (0, 1000))
            os.renames(self.backend.folder / "staged", self.backend.folder / "in" / name)
        else:
            self.backend.put(f"in/{name}", b"x" * version)

    async def start(self):
        classpath, arguments = self.trigger().serialize()
        trigger = pkgutil.resolve_name(classpath)(**json.loads(json.dumps(arguments)))
        trigger.asset_state_store = self.store

        async def collect():
            async for event in trigger.run():
                item = event.payload
                self.events.append((item.get("name") or item.get("key") or item["path"]).rpartition("/")[2])

        self.task = asyncio.create_task(collect())
        await until(lambda: self.store)

    async def stop(self):
        self.task.cancel()
        await asyncio.gather(self.task, return_exceptions=True)

    async def saved(self, count):
        await until(lambda: arrivals_in(json.loads(next(iter(self.store.values())))) == count)


@pytest.fixture
def scene(backend, monkeypatch):
    monkeypatch.setattr(asset_watcher, "SAVE_DELAY", 0)
    return Scene(backend)


def test_only_an_airflow_without_a_state_store_refuses_a_watcher():
    with pytest.raises(RuntimeError, match=r"needs Airflow 3\.3") if AIRFLOW < (3, 3) else nullcontext():
        triggers.NewFileTrigger(filepath="in")


@pytest.mark.airflow_3_3
@on(*STORES)
async def test_each_arrival_fires_once_across_a_restart(backend, scene):
    scene.add("there")
    await scene.start()
    scene.add("first")
    await scene.saved(2)
    await scene.stop()
    scene.add("meanwhile", age=1800)
    await scene.start()
    await scene.saved(3)
    scene.add("first", version=2)
    await scene.saved(4)
    assert scene.events == ["first", "meanwhile", "first"]


@pytest.mark.airflow_3_3
@on(backends.SqliteAudit)
async def test_the_cursor_is_saved_after_the_event_and_only_successes_count(backend, scene, monkeypatch):
    await scene.start()
    monkeypatch.setattr(asset_watcher, "SAVE_DELAY", 3600)
    scene.add("failure", status="failed")
    scene.add("row")
    await until(lambda: scene.events)
    await scene.stop()
    await scene.start()
    await until(lambda: scene.events == ["row", "row"])


@pytest.mark.airflow_3_3
@on(backends.Minio, backends.PostgresAudit)
async def test_an_outage_neither_ends_the_watcher_nor_repeats_its_warning(backend, scene, warnings):
    await scene.start()
    with backend.proxy.failing("refuse"):
        before = backend.proxy.connections
        await until(lambda: warnings and backend.proxy.connections > before + 3)
        scene.add("during")
    await scene.saved(1)
    assert (scene.events, len(warnings), scene.task.done()) == (["during"], 1, False)


@pytest.mark.airflow_3_3
def test_bad_arguments_fail_when_the_dag_is_parsed():
    with pytest.raises(Exception, match="s3://bucket/key URL"):
        triggers.NewS3ObjectTrigger(bucket_key="in/*")
    with pytest.raises(Exception, match="lookback must be a positive"):
        triggers.NewFileTrigger(filepath="in", lookback=0)


@pytest.mark.airflow_3_3
@on(backends.SqliteAudit)
async def test_a_watcher_works_though_the_triggerer_takes_its_table_for_a_secret(backend, scene, secret):
    secret(backend.name + "_lo")
    await scene.start()
    scene.add("row")
    await until(lambda: scene.events == ["row"])


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (triggers.NewFileTrigger, {"filepath": None, "poke_interval": -1}),
        (triggers.NewS3ObjectTrigger, {"bucket_key": "no URL"}),
        (triggers.NewAuditRowTrigger, {"conn_id": "", "audit_table": ".", "time_column": "", "match": [1]}),
        (
            triggers.NewAuditRowTrigger,
            {"conn_id": "c", "audit_table": "t", "time_column": "c", "success_states": []},
        ),
    ],
)
async def test_in_the_triggerer_no_constructor_raises(kind, arguments):
    assert arguments.items() <= kind(**arguments).serialize()[1].items()


@pytest.mark.airflow_3_3
@on(backends.Minio)
async def test_a_key_that_ends_in_a_slash_means_what_is_under_it(backend, scene):
    where = {"bucket_key": f"s3://{backend.name}/in/", "aws_conn_id": backend.arguments["aws_conn_id"]}
    scene.trigger = lambda: triggers.NewS3ObjectTrigger(**where, poke_interval=0.1)
    await scene.start()
    backend.put("inn/other")
    scene.add("deep/new")
    await until(lambda: scene.events == ["new"])


@pytest.fixture
def warnings(monkeypatch):
    log, lines = logging.Logger("watcher"), []
    monkeypatch.setattr(log, "warning", lambda text, *values: lines.append(text % values))
    monkeypatch.setattr(ArrivalTrigger, "log", log)
    return lines


@pytest.mark.airflow_3_3
@on(*STORES)
async def test_a_backlog_of_many_pages_is_worked_off_oldest_first(backend, scene, monkeypatch):
    monkeypatch.setattr(asset_watcher, "PAGE", 4)
    for n in range(9):
        scene.add(f"there{n}")
    await scene.start()
    await scene.stop()
    names = [f"{n:02}" for n in range(23)]
    for n, name in enumerate(names):
        scene.add(name, age=3000 - 100 * n)
    await scene.start()
    await until(lambda: len(scene.events) >= len(names))
    scene.add("last")
    await until(lambda: "last" in scene.events)
    assert sorted(scene.events) == [*names, "last"]
    assert not scene.is_table or scene.events == [*names, "last"]  # the others' times may be equal


@pytest.mark.airflow_3_3
@on(backends.Minio)
async def test_a_pattern_that_matches_nothing_does_not_hide_the_others(backend, scene):
    keys = [f"s3://{backend.name}/{folder}/*" for folder in ("empty", "in")]
    conn_id = backend.arguments["aws_conn_id"]
    scene.trigger = lambda: triggers.NewS3ObjectTrigger(
        bucket_key=keys, aws_conn_id=conn_id, poke_interval=0.1
    )
    await scene.start()
    scene.add("new")
    await until(lambda: scene.events == ["new"])


async def outlive_lookback(scene):
    """Starts a watcher for which all that is there now is older than its lookback."""
    where = {"filepath": "in", "fs_conn_id": scene.backend.arguments["fs_conn_id"]}
    scene.trigger = lambda: triggers.NewFileTrigger(
        **where, poke_interval=0.1, lookback=0.2, quiet_period=0.05
    )
    too_old_from = time.time() + 0.25
    await until(lambda: time.time() > too_old_from)
    await scene.start()


async def fired(scene, *expected):
    """Exactly these have fired, since a file that arrives after them would fire after any repeat."""
    await until(lambda: len(scene.events) >= len(expected))
    scene.add("last")
    await until(lambda: "last" in scene.events)
    assert sorted(scene.events) == sorted([*expected, "last"])


@pytest.mark.airflow_3_3
@on(backends.File)
@pytest.mark.parametrize("page", [2, 100])
@pytest.mark.parametrize("target", ["new", "replaced", "while stopped"])
async def test_an_old_folder_that_is_renamed_in_fires_each_file_once(
    backend, scene, monkeypatch, page, target
):
    monkeypatch.setattr(asset_watcher, "PAGE", page)
    for name in (
        "in/kept/old",
        "in/replaced/deep/gone",
        "ready/a",
        "ready/b",
        "ready/deep/c",
        "ready/deep/d",
    ):
        backend.put(name)
    await outlive_lookback(scene)
    if target == "while stopped":
        await scene.stop()
    os.rename(backend.folder / "in/replaced", backend.folder / "retired")
    os.rename(backend.folder / "ready", backend.folder / "in" / target)
    scene.add(f"{target}/added")
    if target == "while stopped":
        await scene.start()
    await fired(scene, *"abcd", "added")


@pytest.mark.airflow_3_3
@on(backends.File)
async def test_old_files_do_not_fire_when_their_folder_changes(backend, scene):
    backend.put("in/kept/old")
    await outlive_lookback(scene)
    os.utime(backend.folder / "in/kept", (0, 0))  # as rsync does
    scene.add("kept/new")
    await fired(scene, "new")


@pytest.mark.airflow_3_3
@on(backends.File)
async def test_a_new_link_to_an_old_file_fires(backend, scene):
    backend.put("in/there")
    backend.put("archive/old")
    await outlive_lookback(scene)
    (backend.folder / "in/link").symlink_to("../archive/old")
    await fired(scene, "link")


@pytest.mark.airflow_3_3
@on(backends.File)
async def test_a_file_replaced_by_one_of_the_same_size_and_time_fires(backend, scene):
    scene.add("same")
    await scene.start()
    scene.add("same")
    await fired(scene, "same")


@pytest.mark.airflow_3_3
@on(backends.File)
async def test_bad_links_silence_nothing(backend, scene, warnings):
    scene.add("there")
    for name, target in {"self": "self", "nowhere": "missing", "long": "x" * 300, "up": ".."}.items():
        (backend.folder / "in" / name).symlink_to(target)
    await scene.start()
    await fired(scene)
    [warning] = warnings
    assert "in/long" in warning


@pytest.mark.airflow_3_3
@on(backends.SqliteAudit, backends.PostgresAudit)
async def test_bad_rows_silence_nothing(backend, scene, warnings):
    table = f"{backend.name}_log"
    backend.execute(f"ALTER TABLE {table} ADD valid_to date")
    await scene.start()
    odd = "CAST(x'ff' AS text)" if isinstance(backend, backends.OnSqlite) else "'infinity'"
    backend.execute(f"INSERT INTO {table} VALUES ('odd', 'success', CURRENT_TIMESTAMP, {odd})")
    backend.execute(f"INSERT INTO {table} VALUES ('undated', 'success', 'infinity', NULL)")
    await until(lambda: warnings)
    backend.execute(f"INSERT INTO {table} VALUES ('good', 'success', CURRENT_TIMESTAMP, NULL)")
    await until(lambda: sorted(scene.events) == ["good", "odd"])
    assert warnings == ["The watcher goes on, but it passes over rows whose at is not a timestamp."]


@pytest.mark.airflow_3_3
@on(backends.PostgresAudit)
@pytest.mark.parametrize("kind", ["timestamp", "timestamptz"])
@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "America/Adak"])
async def test_rows_outside_lookback_stay_on_the_server_whatever_its_zone(backend, scene, kind, zone):
    table = f"{backend.name}_log"
    backend.redefine(extra={"options": f"-c timezone={zone}"})
    backend.execute(f"ALTER TABLE {table} ALTER at TYPE {kind}")
    backend.execute(
        f"INSERT INTO {table} SELECT n, 'success', now() - interval '62 min' FROM generate_series(1, 20000) n"
    )
    scene.add("latest", age=5)
    await scene.start()
    scene.add("late", age=3500)
    await until(lambda: scene.events == ["late"])
    assert backend.proxy.bytes_returned < 100_000


@pytest.mark.airflow_3_3
@on(backends.SqliteAudit)
async def test_rows_outside_lookback_take_no_memory_where_times_are_text(backend, scene):
    backend.execute(
        "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 5000) "
        f"INSERT INTO {backend.name}_log "
        "SELECT hex(randomblob(5000)), 'success', datetime('now', '-2 hours') FROM c"
    )
    scene.add("latest", age=5)
    await scene.start()
    tracemalloc.start()
    try:
        scene.add("new")
        await until(lambda: scene.events == ["new"])
        assert tracemalloc.get_traced_memory()[1] < 30e6  # of 50 MB
    finally:
        tracemalloc.stop()


@pytest.mark.airflow_3_3
@on(backends.File)
async def test_a_dag_that_changes_its_files_mode_owner_or_links_does_not_start_itself(backend, scene):
    backend.put("in/old")
    await outlive_lookback(scene)
    scene.add("new")
    await until(lambda: scene.events)
    for name in ("old", "new"):
        (path := backend.folder / "in" / name).chmod(0o600)
        os.chown(path, os.getuid(), os.getgid())
        os.link(path, backend.folder / f"{name}.done")
    await fired(scene, "new")


@pytest.mark.airflow_3_3
@on(backends.File)
async def test_a_file_that_is_being_written_fires_once_without_waiting_for_a_poll(backend, scene, wall_clock):
    where = {"filepath": "in", "fs_conn_id": backend.arguments["fs_conn_id"]}
    scene.trigger = lambda: triggers.NewFileTrigger(**where, poke_interval=3600)
    scene.add("there")
    await scene.start()
    for size in (1, 2, 3):
        backend.put("in/growing", b"x" * size)
        await until(lambda: [each.payload["size"] for each in listed()] == [size])  # noqa: B023
    assert scene.events == []
    await until(lambda: wall_clock.advance(100) or scene.events)
    assert scene.events == ["growing"]


def listed():
    return [arrival for answer in answered() for arrival in answer.value if arrival.payload]


@pytest.mark.airflow_3_3
@on(backends.File)
async def test_a_folder_that_is_away_while_a_file_arrives_elsewhere_fires_nothing(backend, scene):
    for name in "abc":
        backend.put(f"in/mount/{name}")
    await outlive_lookback(scene)
    os.rename(backend.folder / "in/mount", backend.folder / "away")
    scene.add("other/new")
    await until(lambda: scene.events)
    os.rename(backend.folder / "away", backend.folder / "in/mount")
    await fired(scene, "new")


@pytest.mark.airflow_3_3
@on(backends.SqliteAudit, backends.PostgresAudit, backends.MariaAudit)
@pytest.mark.parametrize("hours_behind", [5, -9, 24 * 400])
@pytest.mark.parametrize("has_rows", [True, False])
async def test_a_time_column_need_not_agree_with_the_triggerers_clock(backend, scene, hours_behind, has_rows):
    for days in (0, 1, 30) if has_rows else ():
        scene.add(f"there{days}", age=3600 * (hours_behind + 24 * days) + 60)
    await scene.start()
    scene.add("new", age=3600 * hours_behind)
    await until(lambda: scene.events)
    scene.add("last", age=3600 * hours_behind)
    await until(lambda: "last" in scene.events)
    assert scene.events == ["new", "last"]


@pytest.mark.airflow_3_3
@on(backends.SqliteAudit, backends.PostgresAudit)
async def test_a_backlog_of_wide_rows_is_not_held_in_memory(backend, scene):
    backend.execute(f"ALTER TABLE {backend.name}_log ADD report text")
    if backend.proxy:  # which would hold in this process what has not been read yet
        backend.redefine(port=backend.server.port)
    await scene.start()
    await scene.stop()
    backend.execute(
        f"INSERT INTO {backend.name}_log WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c "
        f"WHERE n < 300) SELECT n, 'success', CURRENT_TIMESTAMP, '{'x' * 200_000}' FROM c"
    )
    tracemalloc.start()
    try:
        await scene.start()
        await until(lambda: len(scene.events) == 300)
        assert tracemalloc.get_traced_memory()[1] < 20e6  # of 60 MB
    finally:
        tracemalloc.stop()


@pytest.mark.airflow_3_3
def test_a_queue_reaches_airflow_or_is_refused():
    with nullcontext() if AIRFLOW >= (3, 4) else pytest.raises(RuntimeError, match=r"needs Airflow 3\.4"):
        encode = pkgutil.resolve_name("airflow.serialization.encoders:encode_trigger")
        assert encode(triggers.NewFileTrigger(filepath="in", queue="mounts"))["queue"] == "mounts"
