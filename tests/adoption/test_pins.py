"""In poke mode, a later process goes on from the values that the first one had."""

import json
import runpy
import uuid

import pytest

from airflow_deferral_provider._checks import sealing
from airflow_deferral_provider._traces import pins
from airflow_deferral_provider._traces.snapshot import Snapshot

DAG_FILE = """
import collections, dataclasses, datetime, decimal, functools, os, pathlib, time, uuid
import pendulum
from airflow_deferral_provider._airflow.sdk import BaseSensorOperator

@dataclasses.dataclass
class Window:
    end: object

class InHouse(BaseSensorOperator):
    def __init__(self, given, read, **kwargs):
        super().__init__(task_id="wait", **kwargs)
        self.given, self.read = given, read

    def poke(self, context):
        return self.read(self)

def enclosing(value):
    return lambda self: value

{}
"""
PLACES = [
    "sensor = InHouse(given={0}, read=lambda self: self.given)",
    "sensor = InHouse(given=Window({0}), read=lambda self: self.given.end)",
    "TARGET = {0}\nsensor = InHouse(given=None, read=lambda self: TARGET)",
    "sensor = InHouse(given=None, read=enclosing({0}))",
    "sensor = InHouse(given=None, read=lambda self, value={0}: value)",
    "sensor = InHouse(given=None, read=functools.partial(lambda value, self: value, {0}))",
    "InHouse.target = {0}\nsensor = InHouse(given=None, read=lambda self: self.target)",
]
MOVING = [
    "time.time()",
    "pendulum.now('Asia/Tokyo').add(seconds=20)",
    "uuid.uuid4()",
    "pathlib.Path(f'/in/{uuid.uuid4()}')",
    "['literal', os.environ['PATH'], {'at': (datetime.datetime.now(), None), 3: {str(uuid.uuid4())}}]",
    "collections.defaultdict(list, {str(uuid.uuid4()): [1]})",
]


@pytest.fixture
def parse(tmp_path, configure):
    configure("core", fernet_key=sealing.new_key())

    def parse(text):
        (file := tmp_path / "dag.py").write_text(DAG_FILE.format(text))
        return runpy.run_path(str(file), run_name="dag")["sensor"]

    return parse


def pinned(sensor):
    snapshot = Snapshot(sensor)
    return json.loads(json.dumps(pins.Pinner(snapshot, "").of_the_parse(snapshot.read_by_the_poke)))


@pytest.mark.parametrize("value", MOVING)
@pytest.mark.parametrize("place", PLACES)
def test_what_each_parse_gives_anew_keeps_its_first_value(parse, place, value):
    first, later = parse(place.format(value)), parse(place.format(value))
    assert later.poke({}) != first.poke({})
    pins.restore(Snapshot(later), pinned(first))
    assert (later.poke({}), type(later.poke({}))) == (first.poke({}), type(first.poke({})))


@pytest.mark.parametrize(
    "given",
    [
        "'tell-nobody'",
        "{'X-Key': 'Key tell-' + str('nobody')}",
        "os.environ['HARMLESS_NAME']",
        "{'password': 'tell-' + str('nobody'), 'day': time.time()}",
        "[('Authorization', 'tell-' + str('nobody'))]",
        "'redis://:tell-' + str('nobody@cache')",
    ],
)
def test_no_secret_is_stored(parse, given, monkeypatch):
    monkeypatch.setenv("HARMLESS_NAME", f"tell-nobody-{uuid.uuid4()}")
    first, later = (parse(PLACES[0].format(given)) for _ in range(2))
    assert "nobody" not in json.dumps(pinned(first))
    pins.restore(Snapshot(later), pinned(first))
    assert later.given == first.given


@pytest.mark.parametrize("value", [None, 3, "text", [1, {"a": (2,)}], {1, 2}])
def test_what_a_poke_has_set_is_carried(parse, value):
    first, later = (parse(PLACES[0].format("[0]")) for _ in range(2))
    parsed = Snapshot(first)
    first.given = first.more = value
    pins.restore(Snapshot(later), json.loads(json.dumps(pins.Pinner(parsed, "").changes(Snapshot(first)))))
    assert (later.given, later.more) == (value, value)


@pytest.mark.parametrize(
    ("name", "value"), [("token", "abc"), ("rows", object()), ("rows", ["x" * 70_000]), ("rows", iter([]))]
)
def test_unless_it_cannot_be_stored(parse, name, value):
    sensor = parse(PLACES[0].format("None"))
    parsed = Snapshot(sensor)
    setattr(sensor, name, value)
    with pytest.raises(pins.Unstorable):
        pins.Pinner(parsed, "").changes(Snapshot(sensor))


@pytest.mark.parametrize(
    "keys",
    [("", ""), ("change-me", "change-me"), (sealing.new_key(), sealing.new_key())],
    ids=["none", "a placeholder", "another"],
)
def test_without_a_common_fernet_key_only_what_is_no_secret_is_pinned(parse, keys, configure):
    text = "TARGET, KEY = f'/in/{datetime.datetime.now()}', uuid.uuid4().hex\n" + PLACES[2].partition("\n")[2]
    first, later = (parse(text.replace("self: TARGET", "self: (TARGET, KEY)")) for _ in range(2))
    (target, secret), (_, own) = first.poke({}), later.poke({})
    configure("core", fernet_key=keys[0])
    stored = pinned(first)
    configure("core", fernet_key=keys[1])
    pins.restore(Snapshot(later), stored)
    assert (later.poke({}), secret in json.dumps(stored)) == ((target, own), False)
