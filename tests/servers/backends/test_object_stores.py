"""ObjectStorageSensor on real servers. Only the "stores" environment has their clients and collects this."""

import os
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import cache, partial

import pytest
from blockbuster import blockbuster_ctx

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider.sensors import ObjectStorageSensor
from dev.harness import stores
from dev.harness.proxy import Proxy
from tests.official import ends_as_in_poke_mode, triggers_of, unedited
from tests.sharing import assert_same_alone, opened, together
from tests.support import answered, defer, fails, is_absent, make, succeeds, unique, until, watch

pytestmark = [pytest.mark.exhaustive, pytest.mark.timeout(240)]

# Before gcsfs is imported. It would ask for a bucket's layout over gRPC, which the emulator does not speak.
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"
# A client that was given no endpoint or credentials stays on this machine.
os.environ |= {"STORAGE_EMULATOR_HOST": "http://127.0.0.1:1", "no_proxy": "*"}

SERVERS = {"abfs": stores.Azurite, "gs": stores.Gcs, "sftp": stores.Sftp}


def on(*schemes):
    return pytest.mark.parametrize("bucket", schemes, indirect=True)


everywhere = on(*SERVERS, "file")


class Bucket:
    def __init__(self, scheme, server, stack, define):
        self.server, self.name = server, unique()
        server.create_bucket(self.name)
        self.proxy = stack.enter_context(Proxy(server.port))
        self.conn_id = define(server.connection_to(self.proxy.port), self.name)
        self.url = f"{scheme}://{'127.0.0.1/' if scheme == 'sftp' else ''}{self.name}"

    def put(self, key, body=b"1,2"):
        self.server.put(self.name, key, body)

    def empty(self):
        filesystem = sdk.get_fs(self.url.partition(":")[0], self.conn_id)
        filesystem.invalidate_cache()
        for name in filesystem.find(self.name):
            filesystem.rm_file(name)

    def sensor(self, key, **arguments):
        return make(ObjectStorageSensor, path=f"{self.url}/{key}", conn_id=self.conn_id, **arguments)

    def keys(self, matches):
        return [match["path"].removeprefix(f"{self.url}/") for match in matches]


class Folder(Bucket):
    conn_id = None

    def __init__(self, path):
        self.path, self.url = path, f"file://{path}"

    def put(self, key, body=b"1,2"):
        (self.path / key).parent.mkdir(parents=True, exist_ok=True)
        (self.path / key).write_bytes(body)


@pytest.fixture(scope="module")
def server():
    """Starts a scheme's server on first use."""
    with ExitStack() as stack:
        yield cache(lambda scheme: stack.enter_context(SERVERS[scheme]()))


@pytest.fixture
def bucket(request, server, stack, define, tmp_path):
    scheme = request.param
    return Folder(tmp_path) if scheme == "file" else Bucket(scheme, server(scheme), stack, define)


@everywhere
def test_an_arrival_ends_the_wait(bucket, mode):
    (match,) = succeeds(bucket.sensor("in/a #1 é.csv", **mode), on_wait=lambda: bucket.put("in/a #1 é.csv"))
    age = datetime.now(UTC) - datetime.fromisoformat(match.pop("last_modified"))
    assert timedelta(0) <= age < timedelta(minutes=2)
    assert match == {"path": f"{bucket.url}/in/a #1 é.csv", "size": 3}


@everywhere
@pytest.mark.parametrize("key", ["in/*.csv", "in/new.csv", "in/"])
async def test_an_object_is_seen_after_its_folder_was_listed(bucket, key):
    bucket.put("in/small.csv", b"1")
    runs = [defer(bucket.sensor("in/", min_size=100)), defer(bucket.sensor(key, min_size=2))]
    lister, event = map(watch, runs)  # they share one file system, whose cache the first one fills
    await until(lambda: len(answered()) == 2)
    lister.cancel()  # or its next listing would refresh the cache
    await until(lambda: len(answered()) == 1)
    bucket.put("in/new.csv")
    await until(event.done, timeout=20)  # well before the deadline, when a worker would look afresh
    assert bucket.keys(runs[1].resume(await event).value) == ["in/new.csv"]


@everywhere
@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("in/*.csv", ["in/a.csv", "in/bb.csv"]),
        ("in/?.csv", ["in/a.csv"]),
        ("*/a.csv", ["in/a.csv", "inbox/a.csv"]),
        ("in/**/*.csv", ["in/a.csv", "in/bb.csv", "in/deep/d.csv"]),
        ("in", ["in/a.csv", "in/bb.csv", "in/c.txt", "in/deep/d.csv"]),
        ("in/deep/", ["in/deep/d.csv"]),
        ("in/*.json", []),
        ("in/a", []),
        ("in/de*", []),
        ("out/*.csv", []),
    ],
)
def test_globs_and_folders(bucket, key, expected):
    for each in ("in/a.csv", "in/bb.csv", "in/c.txt", "in/deep/d.csv", "inbox/a.csv"):
        bucket.put(each)
    if expected:
        assert bucket.keys(succeeds(bucket.sensor(key, timeout=0))) == expected
    else:
        assert is_absent(bucket.sensor(key))


@everywhere
@pytest.mark.parametrize("key", ["a.csv", "*.csv"])
def test_what_is_too_small_or_too_old_does_not_count(bucket, key):
    bucket.put("a.csv")
    now, margin = datetime.now(UTC), timedelta(minutes=5)
    assert is_absent(bucket.sensor(key, min_size=4))
    assert is_absent(bucket.sensor(key, newer_than=now + margin))
    assert bucket.keys(succeeds(bucket.sensor(key, min_size=3, newer_than=now - margin))) == ["a.csv"]


@everywhere
@pytest.mark.parametrize("folder", ["", "in/", "nowhere/"])
async def test_a_shared_listing_gives_the_answers_of_single_looks(bucket, folder):
    for key in ("a.csv", "bb.csv", "c.txt", "deep/d.csv"):
        bucket.put(key), bucket.put(f"in/{key}")
    names = ["a.csv", "a", "deep", "deep/", "*.csv", "?.csv", "*.json", "de*", "*", "**/d.csv"]
    async with opened(bucket, "a.csv") as shared:
        await assert_same_alone(shared, [bucket.sensor(folder + name).condition() for name in names])


@on("abfs")
async def test_an_object_with_the_name_of_its_folder_hides_nothing(bucket):
    bucket.put("in", b"")
    bucket.put("in/7")
    async with opened(bucket, "a.csv") as shared:
        outcomes = await assert_same_alone(shared, [bucket.sensor(f"in/{n}").condition() for n in range(20)])
    assert outcomes[7][0] == "found"


@on(*SERVERS)
async def test_the_patterns_in_a_folder_share_a_listing(bucket):
    bucket.put("in/7.csv")
    conditions = [bucket.sensor(f"in/{n}.*").condition() for n in range(100)]
    async with opened(bucket, "a.csv") as shared:
        await together(shared, conditions)
        before = bucket.proxy.requests
        outcomes = await together(shared, conditions)
    assert bucket.proxy.requests - before < 10  # SFTP opens a folder, reads it and closes it
    assert [n for n, outcome in enumerate(outcomes) if outcome.state == "found"] == [7]


@on("abfs", "gs")
@pytest.mark.parametrize("key", ["in/a.csv", "*.csv"])
def test_a_missing_bucket_fails_at_once(bucket, key, mode):
    bucket.url += "-missing"
    message = fails(bucket.sensor(key, **mode, soft_fail=True), on_wait=pytest.fail)
    assert f"'{bucket.name}-missing' does not exist" in message


@on("sftp")
def test_a_wrong_password_fails_at_once(bucket, define):
    define(bucket.server.connection(password="the-wrong-password"), bucket.conn_id)
    message = fails(bucket.sensor("a.csv", soft_fail=True), on_wait=pytest.fail)
    assert "denied" in message
    assert "the-wrong-password" not in message


@on(*SERVERS)
async def test_an_outage_is_waited_out(bucket, logs, configure):
    if bucket.url.startswith("abfs"):
        configure(request_timeout=10)  # its client's own retries outlast the default too
    run = defer(bucket.sensor("in/*.csv", timeout=3600))
    event = watch(run)
    await until(answered)
    with bucket.proxy.failing("refuse"):
        await until(lambda: logs.warnings or event.done(), timeout=90)
        assert not event.done(), event.result()
        bucket.put("in/a.csv")
    assert bucket.keys(run.resume(await event).value) == ["in/a.csv"]


@on(*SERVERS)
@pytest.mark.parametrize("key", ["in/a.csv", "in/*.csv"])
def test_an_outage_is_not_read_as_absent(bucket, key, configure):
    assert is_absent(bucket.sensor(key))  # and the slow imports are done before the time limit is set
    configure(request_timeout=5)
    bucket.proxy.fail("refuse")
    before = bucket.proxy.connections
    assert "Last error: " in fails(bucket.sensor(key, timeout=0.5, soft_fail=True))
    assert bucket.proxy.connections > before


@on(*SERVERS)
def test_an_outage_that_begins_with_the_listing_is_not_read_as_absent(bucket, configure, monkeypatch):
    get_fs = sdk.get_fs

    def cut_off_at_glob(*arguments):
        filesystem = get_fs(*arguments)
        glob = filesystem.glob
        filesystem.glob = lambda *args, **kwargs: bucket.proxy.fail("refuse") or glob(*args, **kwargs)
        return filesystem

    bucket.put("in/a.csv")
    succeeds(bucket.sensor("in/*.csv"))
    monkeypatch.setattr(sdk, "get_fs", cut_off_at_glob)
    configure(request_timeout=5)
    assert "Last error: " in fails(bucket.sensor("in/*.csv", timeout=0, soft_fail=True))
    assert bucket.proxy.fault


@everywhere
async def test_the_trigger_never_blocks_the_loop(bucket):
    run = defer(bucket.sensor("in/*.csv"))
    bucket.put("in/a.csv")
    with blockbuster_ctx() as guard:
        for function in guard.functions.values():
            function.can_block_in("fsspec/asyn.py", "_runner")  # fsspec's own loop, in a thread of its own
        event = await watch(run)
    assert bucket.keys(run.resume(event).value) == ["in/a.csv"]


@pytest.fixture
def official_sensor(bucket, configure, monkeypatch):
    from airflow.providers.google.cloud.sensors.gcs import GCSObjectExistenceSensor
    from airflow.providers.microsoft.azure.sensors.wasb import WasbBlobSensor

    configure(adopt_sensors="*")
    if bucket.url.startswith("gs"):
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{bucket.proxy.port}")
        given = {"bucket": bucket.name, "google_cloud_conn_id": bucket.conn_id}
        return lambda name: unedited(GCSObjectExistenceSensor, object=name, **given)
    given = {"container_name": bucket.name, "wasb_conn_id": bucket.conn_id}
    return lambda name: unedited(WasbBlobSensor, blob_name=name, **given)


@on("gs", "abfs")
@pytest.mark.parametrize("name", ["in/a #1 é.csv", "_SUCCESS", "in/[1].csv"])
def test_an_adopted_official_sensor_ends_as_it_does_in_poke_mode(bucket, official_sensor, name):
    steps = [bucket.empty, partial(bucket.put, f"{name}.tmp"), partial(bucket.put, name)]
    ending, run = ends_as_in_poke_mode(official_sensor(name), steps)
    assert (ending.state, ending.steps) == ("success", 3)
    assert triggers_of(run) == ["SourceTrigger" if "[" in name else "ObjectStorageTrigger"]
