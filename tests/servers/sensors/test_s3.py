import json
import os
import subprocess
import sys

import pytest

from airflow_deferral_provider.testing import run_sensor
from tests import backends
from tests.support import answered, defer, fails, is_absent, on, succeeds, until, watch

pytestmark = on(backends.Minio)

ODD_KEYS = ["a#b.csv", "what?.csv", "100%25.csv", "a+b.csv", "t=06:00/x", "note:1", "a b.csv", "café/é.csv"]


def keys(value):
    return [match["key"] for match in value]


@pytest.mark.parametrize("as_url", [False, True])
def test_odd_keys_are_taken_literally(backend, mode, as_url):
    where = {"bucket_key": ODD_KEYS}
    if as_url:
        where = {"bucket_key": [f"s3://{backend.name}/{key}" for key in ODD_KEYS], "bucket_name": None}
    found = succeeds(backend.sensor(**mode, **where), on_wait=lambda: [backend.put(key) for key in ODD_KEYS])
    assert keys(found) == ODD_KEYS


def test_odd_keys_come_back_from_a_listing_unchanged(backend):
    for key in ODD_KEYS:
        backend.put(key)
    assert sorted(keys(succeeds(backend.sensor(bucket_key="*", wildcard_match=True)))) == sorted(ODD_KEYS)


@pytest.mark.parametrize(
    ("arguments", "near_miss", "hit"),
    [
        ({"bucket_key": "data.csv"}, "data.csv.tmp", "data.csv"),
        ({"bucket_key": "*.zip", "wildcard_match": True}, "a.txt", "a.zip"),
        ({"bucket_key": "part[0-9].csv", "wildcard_match": True}, "partx.csv", "part7.csv"),
        ({"bucket_key": r"in/ab?\d+\.csv$", "use_regex": True}, "in/ab1.csv.tmp", "in/a12.csv"),
    ],
)
def test_near_misses_do_not_count(backend, mode, arguments, near_miss, hit):
    backend.put(near_miss)
    assert is_absent(backend.sensor(**arguments))
    assert keys(succeeds(backend.sensor(**mode, **arguments), on_wait=lambda: backend.put(hit))) == [hit]


def test_a_wildcard_in_a_url_may_hold_a_question_mark(backend):
    backend.put("part1.csv")
    sensor = backend.sensor(
        bucket_key=f"s3://{backend.name}/part?.csv", bucket_name=None, wildcard_match=True
    )
    assert keys(succeeds(sensor)) == ["part1.csv"]


def test_a_list_needs_every_key_and_the_timeout_names_the_missing_one(backend):
    backend.put("a")
    assert f"no match for s3://{backend.name}/b" in str(
        run_sensor(backend.sensor(bucket_key=["a", "b"], timeout=0)).error
    )


def test_head_and_listing_describe_an_object_alike(backend):
    backend.arrive()
    head = backend.client.head_object(Bucket=backend.name, Key="in/data.csv")
    [match] = succeeds(backend.sensor())
    assert (match["etag"], match["last_modified"]) == (
        head["ETag"].strip('"'),
        head["LastModified"].isoformat(),
    )
    assert succeeds(backend.sensor(bucket_key="in/*", wildcard_match=True)) == [match]


@pytest.mark.parametrize(
    "how",
    [
        {"bucket_key": "in/*.csv", "wildcard_match": True},
        {"bucket_key": r"in/.*\.csv", "use_regex": True},
        {},
    ],
)
def test_check_fn_sees_matches_only(backend, mode, how):
    seen = []
    backend.put("in/other.txt")
    sensor = backend.sensor(**mode, **how, check_fn=lambda files: seen.append(files) or True)
    succeeds(sensor, on_wait=backend.arrive)
    assert seen == [[{"Key": "in/data.csv", "Size": 3}]]


@pytest.mark.parametrize("metadata_keys", [["*"], ["Metadata"]])
@pytest.mark.parametrize("wildcard", [False, True])
def test_check_fn_gets_metadata_and_the_context(backend, metadata_keys, wildcard):
    def check_fn(files, **context):
        return files[0]["Metadata"] == {"day": context["ds"]}

    backend.put("in/data.csv", Metadata={"day": "2024-01-31"})
    arguments = {"check_fn": check_fn, "metadata_keys": metadata_keys, "wildcard_match": wildcard}
    backend.check(succeeds(backend.sensor(**arguments), context={"ds": "2024-01-31"}))
    assert is_absent(backend.sensor(**arguments), context={"ds": "2024-02-01"})


def test_a_long_list_is_cut_above_max_map_length_but_check_fn_gets_it_all(backend, mode, configure, logs):
    configure("core", max_map_length=3)
    names, counts = [f"in/{n}" for n in range(6)], []
    sensor = backend.sensor(
        **mode, bucket_key="in/*", wildcard_match=True, check_fn=lambda f: counts.append(len(f)) or True
    )
    assert keys(succeeds(sensor, on_wait=lambda: [backend.put(name) for name in names])) == names[:4]
    assert counts == [6]
    assert "cut at 4" in logs.warnings[0]


def test_many_matches_make_a_small_event_and_a_whole_result(backend):
    names = [f"in/{'x' * 200}{n:03}" for n in range(120)]
    run = defer(backend.sensor(bucket_key="in/*", wildcard_match=True))
    for name in names:
        backend.put(name)
    assert keys(run.finish().value) == names
    assert len(json.dumps(run.events[0])) < 20_000


def test_403_is_explained_and_may_be_taken_for_missing(backend, mode):
    backend.allow_anonymous()
    message = fails(backend.sensor(**mode))
    assert "s3:ListBucket" in message
    assert "forbidden_means_missing=True" in message

    def arrive():
        backend.arrive()
        backend.allow_anonymous("s3:GetObject")

    backend.check(succeeds(backend.sensor(**mode, forbidden_means_missing=True), on_wait=arrive))


@pytest.mark.parametrize("conn_id", [None, "", "aws_default"])
def test_without_a_connection_the_default_chain_is_used(
    backend, mode, conn_id, monkeypatch, no_metadata_database
):
    monkeypatch.setenv("AWS_ENDPOINT_URL", backend.server.endpoint)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", backend.server.login)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", backend.server.password)
    backend.check(succeeds(backend.sensor(**mode, aws_conn_id=conn_id), on_wait=backend.arrive))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"bucket_name": None}, "must be an s3://bucket/key URL"),
        ({"bucket_key": "s3://a/b"}, "must be relative"),
        ({"bucket_name": ""}, "bucket_name needs a value"),
        ({"bucket_key": []}, "at least one"),
        ({"bucket_key": ["a", None]}, "needs a value"),
        ({"bucket_key": "['a', 'b']"}, "render_template_as_native_obj"),
        ({"bucket_key": "(", "use_regex": True}, "regular expression"),
        ({"bucket_key": "k" * 1025}, "at most 1024 bytes"),
        ({"bucket_name": "no-such-bucket", "wildcard_match": True}, "NoSuchBucket"),
    ],
)
def test_bad_arguments_are_named(backend, arguments, complaint):
    assert complaint in fails(backend.sensor(**arguments))


@pytest.mark.parametrize(
    "pattern", [r"logs/(\w+/?)+\.csv", r"logs/(\w|\w\w|.)+\1\1\.csv", r"(.*)*(.*)*(.*)*\3\2\1!"]
)
async def test_a_regex_that_backtracks_stops_neither_the_triggerer_nor_its_neighbour(backend, pattern):
    """With re, each of these outlasts the test's own time limit."""
    slow, healthy = (
        defer(backend.sensor(bucket_key=key, use_regex=True)) for key in (pattern, r"logs/.*\.txt")
    )
    backend.put("logs/2026/03/part_00000_3f9a1c77b2e4_3f9a1c77b2e4_3f9a1c77b2e4.json")
    events = [watch(slow), watch(healthy)]
    await until(lambda: events[0].done() or answered())
    backend.put("logs/a.txt")
    assert keys(healthy.resume(await events[1]).value) == ["logs/a.txt"]
    assert not events[0].done() or "takes too long to match" in events[0].result()["error"]


def test_a_regex_that_a_worker_cannot_finish_fails_with_the_cure(backend, monkeypatch):
    monkeypatch.setattr("airflow_deferral_provider._backends.s3.targets._PAGE_TIME_ON_WORKER", 0.1)
    backend.put("a" * 200)
    assert "without a repeat inside a repeat" in fails(
        backend.sensor(bucket_key=r"(a|aa)+\1[bc]", use_regex=True)
    )
    assert "at most 10000 characters" in fails(backend.sensor(bucket_key="(a{999}){999}", use_regex=True))


def test_a_url_that_ends_in_a_newline_finds_its_key(backend):
    backend.arrive()
    backend.check(
        succeeds(backend.sensor(bucket_key=f"s3://{backend.name}/in/data.csv\r\n\n", bucket_name=None))
    )


def test_a_connection_id_that_renders_to_nothing_is_refused(backend):
    assert "aws_conn_id needs a value" in fails(backend.sensor(aws_conn_id="{{ '' }}"))


@pytest.mark.airflow_3_3  # the environment that has moto
def test_under_mock_aws_the_error_names_the_cure(backend):
    # In a process of its own, as importing moto changes botocore for good.
    code = """if True:
        from moto import mock_aws
        from airflow_deferral_provider.sensors import S3KeySensor
        with mock_aws():
            S3KeySensor(task_id="t", bucket_key="s3://bucket/key", aws_conn_id=None).poke({})
    """
    env = os.environ | {"MOTO_S3_CUSTOM_ENDPOINTS": os.environ["AWS_ENDPOINT_URL"]}
    result = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert "Start moto.server.ThreadedMotoServer instead" in result.stderr


def test_a_client_that_would_sign_with_the_machines_own_keys_is_refused(backend, monkeypatch):
    from aiobotocore.session import AioSession

    register = AioSession.register_component

    def under_another_name(session, name, component):
        register(session, name.replace("credential_provider", "renamed"), component)

    monkeypatch.setattr(AioSession, "register_component", under_another_name)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "the-machines")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "own-keys")
    assert "ignores the connection's keys" in fails(backend.sensor())
