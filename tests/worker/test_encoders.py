"""Whatever a source reads passes through Airflow's own encoders unchanged. The triggerer exits if not."""

import json
from decimal import Decimal

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider._checks.secrets import can_store, scrub
from airflow_deferral_provider._contract import events, plain
from tests.versions import AIRFLOW

texts = st.text(st.characters(codec=None)) | st.sampled_from(["caf\udce9.csv", "\ud83d", "a\0b"])
numbers = st.integers() | st.sampled_from([2**64, -(2**63) - 1, 10**400]) | st.floats() | st.decimals()
scalars = (
    st.none() | st.booleans() | numbers | texts | st.binary() | st.datetimes() | st.timedeltas() | st.uuids()
)
keys = texts | st.sampled_from(["__type", "__var", "__classname__", "__id__", "__source", "__data__", 1])
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def as_xcom(value):
    if AIRFLOW < (3, 0):
        from airflow.utils.json import XComDecoder, XComEncoder

        return json.loads(in_postgres(json.dumps(value, cls=XComEncoder, allow_nan=False)), cls=XComDecoder)
    from airflow.sdk.bases.xcom import BaseXCom
    from airflow.sdk.execution_time.comms import SetXCom, XComResult

    sent = SetXCom(key="k", value=BaseXCom.serialize_value(value), dag_id="d", run_id="r", task_id="t")
    stored = in_postgres(json.dumps(over_the_channel(sent)["value"], allow_nan=False))
    return BaseXCom.deserialize_value(XComResult(key="k", value=json.loads(stored)))


def as_event(payload):
    from airflow.serialization.serialized_objects import BaseSerialization
    from airflow.triggers.base import TriggerEvent

    if AIRFLOW >= (3, 0):
        payload = over_the_channel(TriggerEvent(payload))["payload"]
    stored = in_postgres(json.dumps(BaseSerialization.serialize({"event": payload}), allow_nan=False))
    return BaseSerialization.deserialize(json.loads(stored))["event"]


def over_the_channel(message):
    import msgspec
    from airflow.sdk.execution_time.comms import _RequestFrame

    frame = _RequestFrame(id=1, body=message.model_dump()).as_bytes()
    return msgspec.msgpack.decode(frame[4:], type=_RequestFrame).body


def in_postgres(text):
    """Its jsonb takes neither NUL nor half of a surrogate pair."""
    assert "\0" not in json.dumps(json.loads(text), ensure_ascii=False).replace("\\\\", "").replace(
        "\\u0000", "\0"
    )
    json.dumps(json.loads(text), ensure_ascii=False).encode()
    return text


@pytest.mark.slow
@settings(max_examples=300)
@given(values)
@example(nested(400))
@example(
    {"__type": "dict", "__var": 1, "__source": "os.system", "n": Decimal("1e20"), "m": Decimal("1e999999")}
)
def test_results_events_and_payloads_come_back_as_they_went(value):
    result = plain.readable(value)
    assert plain.readable(result) == result
    assert as_xcom(result) == result
    for payload in (events.arrival({"cell": value}, masked), events.dump(events.Found(value), masked)):
        assert as_event(payload) == payload


@given(texts)
def test_so_do_errors_and_whatever_counts_as_storable(text):
    event = events.dump(events.Recheck(scrub(f"no {text}", None), saw=text), masked)
    assert as_event(event) == event
    assert isinstance(event["error"], str)
    assert not can_store("key", text) or as_event(text) == text


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Decimal("100000000000000000000"), "100000000000000000000"),
        (2**64 - 1, 2**64 - 1),
        (2**64, str(2**64)),
    ],
)
def test_a_number_that_is_too_large_keeps_its_digits(value, expected):
    assert plain.readable(value) == expected


def test_a_secret_beside_an_odd_file_name_is_masked_and_the_rest_is_kept(secret):
    assert scrub(f"caf\udce9.csv needs {secret('tell-nobody')}", None) == r"caf\udce9.csv needs ***"
