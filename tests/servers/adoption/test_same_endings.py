"""Adopted, each official sensor ends when and as it does in poke mode. `e2e` has `ExternalTaskSensor`."""

import shutil
import sys
from datetime import UTC, datetime, time, timedelta
from functools import partial
from operator import itemgetter

import pendulum
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from airflow_deferral_provider._airflow.sdk import PokeReturnValue
from airflow_deferral_provider.testing import FakeClock, run_sensor
from tests import backends
from tests.official import ALL_OF_THEM, OFFICIAL, adopted, ends_as_in_poke_mode, triggers_of, unedited
from tests.support import on

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

FLAGS = st.sampled_from([{}, {}, {"soft_fail": True}, {"silent_fail": True}, {"never_fail": True}])


@pytest.fixture(autouse=True)
def adopting(configure):
    configure(adopt_sensors=ALL_OF_THEM)


@pytest.fixture(params=[6, pytest.param(50, marks=pytest.mark.exhaustive)])
def examples(request):
    return settings(max_examples=request.param)


@pytest.fixture
def compare(backend, examples):
    """
    `worlds` makes values for `become`, which sets all that the sensor can see. The first is `empty`.

    `plain_case` is arguments and a world in which `trigger` must find something.
    """

    def compare(arguments, worlds, become, empty, trigger, plain_case):
        found_by = set()

        @examples
        @example(plain_case[0], {}, [plain_case[1]])
        @given(arguments, FLAGS, st.lists(worlds, min_size=1, max_size=4))
        def one_history(arguments, flags, history):
            given = {backend.conn_argument: backend.arguments[backend.conn_argument], **arguments, **flags}
            steps = [partial(become, world) for world in [empty, *history]]
            ending, run = ends_as_in_poke_mode(unedited(backend.sensor_class.__name__, **given), steps)
            found_by.update(triggers_of(run)[-1:] * (ending.state == "success"))

        one_history()
        assert trigger in found_by

    return compare


def some_of(required=None, **choices):
    def strategies(values):
        return {name: st.sampled_from(each) for name, each in values.items()}

    return st.fixed_dictionaries(strategies(required or {}), optional=strategies(choices))


NAMES = ["in/a.csv", "in/b.csv", "in/deep/c.csv", "in/a", "in/.hidden", "in/a b+é.csv", "in/[x].csv"]
CONTENTS = st.dictionaries(st.sampled_from(NAMES), st.sampled_from([b"", b"1", b"123"]))


@on(backends.Minio)
def test_s3(backend, compare):
    def become(objects):
        for each in backend.client.list_objects_v2(Bucket=backend.name).get("Contents", ()):
            if each["Key"] not in objects:
                backend.client.delete_object(Bucket=backend.name, Key=each["Key"])
        for key, body in objects.items():
            backend.put(key, body)

    bucket = {"bucket_name": [backend.name]}
    checks = [
        lambda files: all(file["Size"] > 1 for file in files),
        lambda files, **context: len(files) > 1 and bool(context["ds"]),
        lambda files: 1 / files[0]["Size"] < 1,
    ]
    urls = [f"s3://{backend.name}/{key}" for key in ("in/a.csv", "in/a?.csv", "/in/b.csv", "in/a b+é.csv")]
    patterns = ["in/*.csv", "in/?.csv", "in/[ab].csv", "*", "in/[x].csv", ["in/a*", "in/b*"]]
    arguments = st.one_of(
        some_of(bucket | {"bucket_key": [*NAMES, NAMES[:2], "in/", []]}, check_fn=checks),
        some_of({"bucket_key": urls}, wildcard_match=[True], bucket_name=[None, None, backend.name]),
        some_of(bucket | {"bucket_key": patterns, "wildcard_match": [True]}, check_fn=checks),
        some_of(
            bucket | {"bucket_key": ["in/.*csv", "in/a$", "a", "("], "use_regex": [True]}, check_fn=checks
        ),
    )
    compare(arguments, CONTENTS, become, {}, "S3KeyTrigger", ({"bucket_key": urls[0]}, {"in/a.csv": b""}))


@on(backends.PostgresSql, backends.SqliteSql)
def test_sql(backend, compare):
    def become(rows):
        backend.remove()
        for status, n in rows:
            backend.insert(status, n=n)

    queries = [
        f"SELECT n, status FROM {backend.name} ORDER BY n, status",
        f"SELECT count(*), 1 FROM {backend.name} WHERE status LIKE 's%';",
        f"SELECT status, n FROM {backend.name} ORDER BY n DESC, status",
        f"SELECT max(n), 0 FROM {backend.name} -- the latest",
        [f"SELECT n FROM {backend.name}"],
    ]
    selectors = (
        {"selector": [itemgetter(1), tuple]}
        if hasattr(unedited("SqlSensor", conn_id="c", sql="q"), "selector")
        else {}
    )
    arguments = some_of(
        {"sql": queries},
        success=[lambda cell: cell in (2, "success"), lambda cell: cell == 0, "no function"],
        failure=[lambda cell: cell in (1, "failed")],
        fail_on_empty=[False, False, True],
        **selectors,
    )
    rows = st.tuples(st.sampled_from(["success", "failed", ""]), st.sampled_from([0, 1, 2, "NULL"]))
    compare(arguments, st.lists(rows, max_size=2), become, [], "SqlTrigger", ({"sql": queries[0]}, [("", 1)]))


@on(backends.Http)
def test_http(backend, compare):
    allowed = {"response_error_codes_allowlist": [["404", "403"], ["40"], []]}
    arguments = some_of(
        {"endpoint": ["ready", "/ready", "ready?day={{ ds }}"]},
        method=["GET", "HEAD", "get"],
        request_params=[{"q": "a b"}],
        headers=[{"Accept": "text/plain"}],
        extra_options=[{"timeout": 30}, {"check_response": False}, {"allow_redirects": False}],
        response_check=[
            lambda response: response.text == "done",
            lambda response: response.json()["ok"],
            lambda response, ds: PokeReturnValue(response.status_code == 200, [response.text, len(ds)]),
        ],
        **allowed,
    )
    backend.server.reply("/elsewhere", 404)
    replies = st.tuples(
        st.sampled_from([200, 200, 202, 302, 403, 404, 404, 409]),
        st.sampled_from(["done", "running", {"ok": True}, {"ok": False}]),
    )

    def become(reply):
        backend.server.reply("/ready", *reply, headers={"Location": "/elsewhere"})

    compare(arguments, replies, become, (404, "running"), "HttpTrigger", ({"endpoint": "ready"}, (200, "")))


@on(backends.Redis)
def test_redis(backend, compare):
    keys = [f"{backend.name}{end}" for end in ("", "*", " é")]

    def become(kinds):
        backend.client.delete(*keys)
        for key, kind in kinds.items():
            backend.client.rpush(key, "a") if kind == "list" else backend.client.set(key, kind)

    worlds = st.dictionaries(st.sampled_from(keys), st.sampled_from(["list", "", "text"]))
    compare(
        some_of({"key": [*keys, ""]}),
        worlds,
        become,
        {},
        "RedisKeyTrigger",
        ({"key": keys[0]}, {keys[0]: ""}),
    )


@on(backends.File)
def test_files(backend, compare):
    def become(files):
        shutil.rmtree(backend.folder / "in", ignore_errors=True)
        (backend.folder / "in/empty").mkdir(parents=True)
        (backend.folder / "in/broken.csv").symlink_to("nowhere")
        for name, body in files.items():
            backend.put(name, body)

    paths = [*NAMES, "in", "in/deep/", "in/empty", "in/*", "in/*.csv", "**/c.csv", "in/broken.csv", ""]
    arguments = some_of({"filepath": [*paths, str(backend.folder / "in/?.csv")]}, recursive=[True])
    compare(arguments, CONTENTS, become, {}, "FileTrigger", ({"filepath": "in"}, {"in/a": b""}))


NOON = datetime.combine(datetime.now(UTC), time(12), UTC)
AHEAD = st.integers(-60, 8 * 60).map(lambda minutes: timedelta(minutes=minutes, seconds=17))
MOMENTS = AHEAD.map(lambda ahead: NOON + ahead)
TIMES = {
    "DateTimeSensor": st.fixed_dictionaries(
        {"target_time": st.one_of(MOMENTS, MOMENTS.map(str), st.sampled_from(["{{ ds }} 15:00", "soon"]))}
    ),
    "TimeSensor": st.fixed_dictionaries({"target_time": MOMENTS.map(datetime.time)}),
    "TimeDeltaSensor": st.fixed_dictionaries({"delta": AHEAD}),
}
IN_AN_HOUR = {
    "DateTimeSensor": {"target_time": NOON + timedelta(hours=1)},
    "TimeSensor": {"target_time": time(13)},
    "TimeDeltaSensor": {"delta": timedelta(hours=1)},
}
ZONES = st.sampled_from([pendulum.timezone(name) for name in ("UTC", "Europe/Berlin", "America/Sao_Paulo")])


@pytest.mark.parametrize("name", TIMES)
def test_times(name, examples, monkeypatch):
    found_by = set()

    def ending(sensor):
        clock = FakeClock(NOON)
        timezone = sys.modules[OFFICIAL[name]].timezone
        monkeypatch.setattr(timezone, "utcnow", lambda: datetime.fromtimestamp(clock.time(), UTC))
        run = run_sensor(sensor, clock=clock, logical_date=NOON)
        found_by.update(triggers_of(run)[-1:] * (run.state == "success"))
        return (run.state, run.value, type(run.error)), clock.time()

    @examples
    @example(IN_AN_HOUR[name], {}, pendulum.UTC)
    @given(TIMES[name], FLAGS, ZONES)
    def compare(arguments, flags, zone):
        sensor = unedited(name, zone, poke_interval=600, **arguments, **flags)
        (expected, then), (got, now) = ending(sensor), ending(adopted(sensor))
        assert got == expected
        assert now == pytest.approx(then, abs=601)

    compare()
    assert "DateTimeTrigger" in found_by
