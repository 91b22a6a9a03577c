"""A batch gives each condition the answer that it would get alone, at no more cost."""

import asyncio
import re
import threading
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_deferral_provider._backends.object_storage import listing
from airflow_deferral_provider._backends.s3.listings import LIST_PRICE, MAX_PROBE_PAGES
from airflow_deferral_provider._backends.s3.targets import literal_prefix
from airflow_deferral_provider._checks.settings import Settings
from tests import backends
from tests.sharing import assert_same_alone, gist, opened, spy_on_s3, together
from tests.support import on, unique, until


def s3_condition(backend, key, **arguments):
    return backend.sensor(bucket_key=key, **arguments).condition()


# Around "/" in byte order, and past one byte. Names end in a mark, as MinIO cannot hold both "a" and "a/b".
names = st.text("0a-é ", min_size=1, max_size=2)
s3_keys = st.builds("{}{}!".format, st.sampled_from(["", "a/", "a-/", "a/0/", "a0/"]), names)
S3_KEYS = [f"{folder}{a}{b}!" for folder in ("", "a/", "a-/", "a/0/") for a in "0a-é" for b in ("", "0", " ")]


@pytest.mark.slow
@on(backends.Minio)
def test_s3_keys_and_patterns(backend):
    for key in S3_KEYS:
        backend.put(key)
    patterns = st.builds(
        lambda key, cut, tail: key[:cut] + tail,
        s3_keys,
        st.integers(0, 5),
        st.sampled_from(["*", "?!", "*0!"]),
    )
    states = Counter()

    @settings(max_examples=20)
    @given(
        exact=st.lists(s3_keys | st.lists(s3_keys, min_size=1, max_size=3), min_size=15, max_size=40),
        wildcards=st.lists(patterns, max_size=6),
        page_size=st.sampled_from([3, 17, 30, 1000]),
    )
    def check(exact, wildcards, page_size):
        conditions = [s3_condition(backend, key) for key in [*exact, "a//b"]]
        conditions += [s3_condition(backend, pattern, wildcard_match=True) for pattern in wildcards]
        conditions.append(s3_condition(backend, "a/.*", use_regex=True) | {"keys": [[backend.name, "a/("]]})

        async def run():
            async with opened(backend) as shared:
                spy_on_s3(shared, page_size)
                states.update(outcome[0] for outcome in await assert_same_alone(shared, conditions))

        asyncio.run(run())

    check()
    assert set(states) == {"found", "not_yet", "fault"}


@given(st.text(r"ab/.*?+{1}|()[]^\-", max_size=7), st.text("ab/-", max_size=5))
@settings(max_examples=1000)
@pytest.mark.filterwarnings("ignore")
def test_a_regex_never_matches_outside_its_listing_prefix(pattern, key):
    try:
        matches = re.match(pattern, key)
    except re.error:
        return
    assert not matches or key.startswith(literal_prefix(pattern, "regex"))


@on(backends.Minio)
@pytest.mark.parametrize("form", ["in/{:04}.csv", "{:04}/_SUCCESS"])
async def test_a_thousand_keys_take_one_listing(backend, form):
    backend.put(form.format(7))
    async with opened(backend) as shared:
        calls = spy_on_s3(shared)
        outcomes = await together(shared, [s3_condition(backend, form.format(n)) for n in range(1000)])
    assert [n for n, outcome in enumerate(outcomes) if outcome.state == "found"] == [7]
    assert calls == {"list_objects_v2": 1}


@on(backends.Minio)
async def test_wildcards_in_a_folder_share_a_listing_that_skips_what_lies_between(backend):
    for key in ["in/a1", "in/z1", *(f"in/m{n}" for n in range(20))]:
        backend.put(key)
    async with opened(backend) as shared:
        calls = spy_on_s3(shared, page_size=3)
        outcomes = await together(
            shared, [s3_condition(backend, f"in/{c}*", wildcard_match=True) for c in "abyz"]
        )
    assert [outcome.state for outcome in outcomes] == ["found", "not_yet", "not_yet", "found"]
    assert calls == {"list_objects_v2": 2}


@on(backends.Minio)
@pytest.mark.parametrize("obstacle", ["crowded", "unordered", "denied"])
async def test_where_listing_does_not_pay_it_stops_after_a_probe(backend, obstacle):
    for n in range(60):
        backend.put(f"in/{n:02}")
    conditions = [s3_condition(backend, f"in/{n:02}" + "x" * (n % 2)) for n in range(0, 60, 3)]
    if obstacle == "denied":
        backend.allow_anonymous("s3:GetObject")
    async with opened(backend) as shared:
        calls = spy_on_s3(
            shared, *{"crowded": (4,), "unordered": (50, lambda page: page[::-1])}.get(obstacle, ())
        )
        for allowance in (LIST_PRICE * MAX_PROBE_PAGES, 0):
            calls.clear()
            outcomes = await together(shared, conditions)
            assert [outcome.state for outcome in outcomes] == ["found", "not_yet"] * 10
            assert calls["head_object"] + LIST_PRICE * calls["list_objects_v2"] <= len(conditions) + allowance


@on(backends.Minio)
async def test_throttling_slows_requests_down_and_brings_no_storm_of_heads(backend):
    conditions = [s3_condition(backend, f"in/{n}") for n in range(100)]
    async with opened(backend) as shared:
        calls = spy_on_s3(shared)
        with backend.proxy.failing("throttle"):
            assert set(gist(await together(shared, conditions))) == {("fault", True)}
        assert (
            shared._runner.limits.throttles._limits[None]._lowered_to
            == Settings().max_requests_per_second / 2
        )
    assert calls == {"list_objects_v2": 1}


def stored_at(backend, path, **arguments):
    return backend.sensor(path=f"s3://{backend.name}/{path}", **arguments).condition()


@on(backends.ObjectStorage)
@pytest.mark.parametrize("folder", ["", "in/", "nowhere/"])
async def test_object_storage_paths(backend, folder):
    for key in ("a.csv", "b.csv", "B.txt", "deep/d.csv", ".hidden"):
        backend.put(key), backend.put(f"in/{key}")
    names = [
        "a.csv",
        "A.csv",
        "a",
        "deep",
        "deep/",
        "*.csv",
        "[ab].*",
        "?.json",
        "de*",
        "*",
        "**/d.csv",
        "[z-a]",
    ]
    conditions = [
        stored_at(backend, folder + name, **rules) for name in names for rules in ({}, {"min_count": 2})
    ]
    async with opened(backend) as shared:
        outcomes = await assert_same_alone(shared, conditions)
    assert ("found" in [outcome[0] for outcome in outcomes]) == (folder != "nowhere/")


@on(backends.ObjectStorage)
@pytest.mark.parametrize(("form", "count"), [("in/{:04}.csv", 1000), ("in/{:04}*", 1000), ("in/{:04}*", 2)])
async def test_the_paths_in_a_folder_take_one_listing(backend, form, count):
    backend.put("in/other")
    conditions = [stored_at(backend, form.format(n)) for n in range(count)]
    async with opened(backend) as shared:
        await together(shared, conditions)
        before = backend.proxy.requests
        assert {outcome.state for outcome in await together(shared, conditions)} == {"not_yet"}
        assert backend.proxy.requests == before + 1
        assert not shared._runner.source._filesystem.dircache
        backend.put("in/0001.csv")
        outcomes = await together(shared, conditions)
    assert [n for n, outcome in enumerate(outcomes) if outcome.state == "found"] == [1]


@on(backends.ObjectStorage)
@pytest.mark.parametrize("obstacle", ["crowded", "endless"])
async def test_a_folder_that_is_too_large_is_listed_only_once(backend, monkeypatch, obstacle):
    for n in range(25):
        backend.put(f"in/{n}")
    limits = {"PAGE": 10, "QUESTION": 1} if obstacle == "crowded" else {"MAX_SECONDS": 1e-6}
    for name, value in limits.items():
        monkeypatch.setattr(listing, name, value)
    conditions = [stored_at(backend, f"in/{n}") for n in range(24, 44)]
    async with opened(backend) as shared:
        outcomes = await together(shared, conditions)
        assert [outcome.state for outcome in outcomes] == ["found"] + ["not_yet"] * 19
        assert {shared.batch_key(condition) for condition in conditions} == {None}


@on(backends.ObjectStorage)
async def test_a_listing_that_meets_an_outage_brings_no_storm_and_is_tried_again(backend):
    conditions = [stored_at(backend, f"in/{n}") for n in range(500)]
    async with opened(backend) as shared:
        await together(shared, conditions)
        filesystem = shared._runner.source._filesystem
        filesystem.info = filesystem.ls = lambda *_, **__: asked.append(1) or refuse()
        shared._runner.source._connect, asked = lambda: filesystem, []
        assert set(gist(await together(shared, conditions))) == {("fault", True)}
        assert len(asked) == 2
        assert None not in {shared.batch_key(condition) for condition in conditions[1:]}


@on(backends.ObjectStorage)
@pytest.mark.parametrize("count", [3, 20])
async def test_a_path_that_hangs_does_not_hold_up_its_folder_twice(backend, monkeypatch, count):
    conditions, released = [stored_at(backend, f"in/{n}") for n in range(count)], threading.Event()
    monkeypatch.setattr(listing, "MAX_SECONDS", 1e-6)
    backend.put("in/other")
    async with opened(backend) as shared:
        shared._runner.source._check_in_thread = lambda _: released.wait() and refuse()
        check = asyncio.create_task(together(shared, conditions))
        await until(lambda: {shared.batch_key(condition) for condition in conditions} == {None})
        assert not check.done()
        released.set()
        await check


@on(backends.ObjectStorage)
async def test_a_folder_that_is_not_there_yet_does_not_have_its_parent_listed(backend):
    for n in range(100):
        backend.put(f"in/{n}/data")
    conditions = [stored_at(backend, f"in/tomorrow/{n}*") for n in range(2)]
    async with opened(backend) as shared:
        assert {outcome.state for outcome in await together(shared, conditions)} == {"not_yet"}
    assert backend.proxy.bytes_returned < 4000


def refuse():
    raise ConnectionRefusedError


COLUMNS = {
    "date": st.sampled_from(["2024-01-30", "2024-01-31"]),
    "int": st.sampled_from([1, 2, "1"]),
    "varchar(2)": st.sampled_from(["a", "A", "ab", "{", "'"]),
    "numeric(4, 1)": st.sampled_from([1.5, "1.50", 2]),
}


@pytest.mark.slow
@on(*backends.AUDIT_TABLES)
def test_audit_rows(backend):
    statuses = st.sampled_from(["success", "failed", "running"])
    states = Counter()

    @settings(max_examples=25)
    @given(st.data(), st.sampled_from(sorted(COLUMNS)))
    def check(data, kind):
        table, values = unique(), COLUMNS[kind]
        backend.execute(f"CREATE TABLE {table} (v {kind}, status varchar(9), n int)")
        for value, status, n in data.draw(
            st.lists(st.tuples(values, statuses, st.sampled_from([1, 2, "NULL"])), min_size=2)
        ):
            quoted = str(value).replace("'", "''")
            backend.execute(f"INSERT INTO {table} VALUES ('{quoted}', '{status}', {n})")
        waits = st.tuples(
            values | st.sampled_from(["abc", "nul\0", "\ud800"]),
            st.permutations(["success", "failed"]),
            st.sampled_from([None, "n"]),
        )
        conditions = [
            backend.sensor(
                audit_table=table,
                match={"v": value},
                success_states=good,
                failure_states=bad,
                order_by=order_by,
            ).condition()
            for value, (good, bad), order_by in data.draw(st.lists(waits, min_size=4, max_size=12))
        ]

        async def run():
            async with opened(backend) as shared:
                states.update(outcome[0] for outcome in await assert_same_alone(shared, conditions))

        asyncio.run(run())

    check()
    assert set(states) == {"found", "failed", "not_yet", "fault"}


@on(backends.PostgresAudit, backends.Redis)
async def test_a_thousand_waits_take_a_few_round_trips(backend):
    if backend.sensor_class.__name__ == "RedisKeySensor":
        others = [backend.sensor(key=f"{backend.name}{n}") for n in range(999)]
    else:
        others = [backend.sensor(match={"job": f"job{n}", "day": "2024-01-31"}) for n in range(999)]
    conditions = [sensor.condition() for sensor in [*others, backend.sensor()]]
    backend.arrive()
    async with opened(backend) as shared:
        await together(shared, conditions)
        before = backend.proxy.requests
        outcomes = await together(shared, conditions)
    assert backend.proxy.requests - before <= 5
    assert [outcome.state for outcome in outcomes] == ["not_yet"] * 999 + ["found"]


@on(backends.SqliteAudit)
async def test_more_audit_waits_than_one_statement_can_hold(backend):
    backend.insert("success", job="job1100")
    conditions = [backend.sensor(match={"job": f"job{n}"}, order_by="n").condition() for n in range(1200)]
    async with opened(backend) as shared:
        outcomes = await together(shared, conditions)
    assert [n for n, outcome in enumerate(outcomes) if outcome.state == "found"] == [1100]


@on(backends.PostgresSql)
async def test_equal_statements_run_once(backend):
    query = {"sql": "SELECT 1 + random()", "parameters": None}
    sensors = [backend.sensor(**query), backend.sensor(**query, fail_on_empty=True)]
    async with opened(backend) as shared:
        outcomes = await together(shared, [sensor.condition() for sensor in sensors])
    assert outcomes[0].value == outcomes[1].value >= 1


@on(backends.Redis)
def test_redis_keys(backend):
    name = backend.name
    backend.client.mset({f"{name}:text": "v", f"{name}:empty": "", f"{name}:large": "x" * 2**21})
    backend.client.rpush(f"{name}:list", 1)
    backend.client.execute_command("ACL", "SETUSER", f"u{name}", "on", ">own-password", "+@all", f"~{name}:*")
    backend.redefine(login=f"u{name}", password="own-password")
    keys = [f"{name}:{key}" for key in ("text", "empty", "large", "list", "\ud800")] + ["forbidden"]

    @settings(max_examples=15)
    @given(st.lists(st.tuples(st.sampled_from(keys), st.booleans()), max_size=6), st.integers(0, 30))
    def check(waits, absent):
        waits = waits + [(f"{name}:absent{n}", True) for n in range(absent)]
        conditions = [backend.sensor(key=key, read_value=read).condition() for key, read in waits]

        async def run():
            async with opened(backend) as shared:
                await assert_same_alone(shared, conditions)

        asyncio.run(run())

    check()


@on(backends.File)
async def test_files(backend):
    backend.put("a/b.csv")
    paths = ["a", "a/*.csv", "a/c", "nul\0", "**/b.csv", "a/b.csv"]
    conditions = [backend.sensor(filepath=path, recursive=True).condition() for path in paths]
    async with opened(backend) as shared:
        outcomes = await assert_same_alone(shared, conditions)
    assert [outcome[0] for outcome in outcomes] == ["found", "found", "not_yet", "fault", "found", "found"]
