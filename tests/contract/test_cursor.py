import json

from hypothesis import given
from hypothesis import strategies as st

from airflow_deferral_provider._contract.cursor import Arrival, Cursor

LOOKBACK = 3601


def check(cursor, there, now, page):
    """What a source would answer: the earliest that are new, all places, and whether that is all."""
    picked = sorted(filter(None, map(cursor.pick, there)), key=lambda arrival: arrival.time)
    return picked[:page], {each.place for each in there if each.place}, len(picked) < page, now, LOOKBACK


def started(there, now):
    cursor = Cursor(now - LOOKBACK)
    assert cursor.take(*check(cursor, there, now, 10**9)) == []
    return cursor


def restarted(cursor):
    return Cursor.load(json.loads(json.dumps(cursor.dump())))


STEPS = st.one_of(
    st.tuples(st.just("arrive"), st.integers(0, 5000), st.integers(0, 3600)),
    st.tuples(st.just("move a folder in"), st.integers(1, 5), st.integers(0, 10**5)),
    st.tuples(st.sampled_from(["check", "answer comes late", "restart"]), st.none(), st.none()),
)


@given(st.lists(STEPS, max_size=40), st.integers(1, 4))
def test_all_that_arrives_fires_once_through_pages_restarts_and_late_answers(steps, page):
    now, fired = 10**6, []
    there = [Arrival(now - 1.0, {"n": -1}, "root"), Arrival(5.0, {"n": -2}, "root")]
    cursor, answers = started(there, now), []
    for kind, amount, age in [*steps, *[("check", None, None)] * 200]:
        if kind == "arrive":
            now += amount
            there.append(Arrival(float(now - age), {"n": len(there)}, "root"))
        elif kind == "move a folder in":
            there += [
                Arrival(float(now - age), {"n": len(there) + n}, str(len(there))) for n in range(amount)
            ]
        elif kind == "restart":
            cursor, answers = restarted(cursor), []
        else:
            answers.append(check(cursor, there, now, page))
            while kind == "check" and answers:
                fired += [arrival.payload["n"] for arrival in cursor.take(*answers.pop(0))]
    assert sorted(fired) == list(range(2, len(there)))


def test_the_stored_cursor_holds_only_what_is_within_lookback():
    cursor = started([], 10**6)
    for second in range(10**6, 10**6 + 4 * LOOKBACK):
        assert cursor.take(*check(cursor, [Arrival(float(second), {})], second, 100))
    assert LOOKBACK <= cursor.size <= LOOKBACK + 120
    assert len(json.dumps(cursor.dump())) < 12 * cursor.size


def test_a_date_in_the_future_hides_nothing():
    cursor = started([], 10_000)
    cursor.take(*check(cursor, [Arrival(10.0**9, {})], 20_000, 100))
    assert cursor.take(*check(cursor, [Arrival(20_001.0, {})], 20_002, 100))


def test_a_folder_that_is_away_for_a_while_does_not_fire_again():
    there = [Arrival(5.0, {}, "mount")]
    cursor = started(there, 10_000)
    assert [cursor.take(*check(cursor, each, 20_000, 100)) for each in ([], there)] == [[], []]


def test_the_folders_that_a_cursor_of_version_1_first_sees_are_not_new():
    cursor = Cursor.load({"version": 1, "floor": 9000.0, "seen": {}})
    there = [Arrival(5.0, {}, "old")]
    assert [cursor.take(*check(cursor, there, 10_000, 100)) for _ in range(2)] == [[], []]
    assert cursor.take(*check(cursor, [*there, Arrival(6.0, {}, "moved in")], 10_000, 100))
