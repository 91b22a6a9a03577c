import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_deferral_provider._backends.file.arrivals import file_mark
from airflow_deferral_provider._contract.cursor import Arrival, Cursor, mark_of, pack
from airflow_deferral_provider._contract.file_cursor import AWAY_FOR, FileCursor

LOOKBACK, QUIET = 3601, 5


def check(cursor, there, now, page=100):
    """What a source would answer: the earliest that are new, and all that is there."""
    picked = sorted(filter(None, map(cursor.pick, there)), key=lambda arrival: arrival.time)
    folders = {}
    for each in there:
        folders.setdefault(each.place, set()).add(each.mark)
    return picked[:page], (now, now, folders), now


def new_cursor(kind):
    return Cursor(0, LOOKBACK) if kind is Cursor else FileCursor(LOOKBACK, QUIET)


def started(kind, there, now):
    cursor = new_cursor(kind)
    assert cursor.take(*check(cursor, there, now, 10**9)) == []
    return cursor


def restarted(cursor):
    (new := new_cursor(type(cursor))).restore(json.loads(json.dumps(cursor.dump())))
    return new


def file(name, changed=0, folder="in", size=0, inode=1):
    return Arrival(
        float(changed), {"n": name}, folder, file_mark(f"{folder}/{name}", size, 0, inode, changed)
    )


def fired(cursor, there, now):
    """In two checks that are a quiet period apart."""
    checks = (cursor.take(*check(cursor, there, moment)) for moment in (now, now + QUIET))
    return [arrival.payload["n"] for new in checks for arrival in new]


STEPS = st.one_of(
    st.tuples(st.just("arrive"), st.integers(0, 5000), st.integers(0, 3600)),
    st.tuples(st.sampled_from(["check", "answer comes late", "restart", "away"]), st.none(), st.none()),
)


@pytest.mark.parametrize("kind", [Cursor, FileCursor])
@given(st.lists(STEPS, max_size=40), st.integers(1, 4), st.sampled_from([0, -5 * 3600, 9 * 3600]))
def test_all_that_arrives_fires_once_through_pages_restarts_and_late_answers(kind, steps, page, zone):
    now, events = 10**6, []

    def arrival(name, time):
        return file(name, time) if kind is FileCursor else Arrival(float(time), {"n": name})

    there = [arrival(-1, now + zone - 1), arrival(-2, 5)]
    cursor, answers = started(kind, there, now), []
    for step, amount, age in [*steps, *[("check", None, None)] * 100]:
        if step == "arrive":
            now += amount
            there.append(arrival(len(there), now + zone - age))
        elif step == "restart":
            cursor, answers = restarted(cursor), []
        else:
            now += QUIET
            answers.append(check(cursor, [] if step == "away" else there, now, page))
            while step == "check" and answers:
                events += [new.payload["n"] for new in cursor.take(*answers.pop(0))]
    assert sorted(events) == list(range(2, len(there)))


@pytest.mark.parametrize("zone", [0, -5 * 3600, 9 * 3600])
def test_the_stored_cursor_holds_only_what_is_within_lookback_or_ahead_of_the_clock(zone):
    cursor = started(Cursor, [], 10**6)
    for second in range(10**6, 10**6 + 20 * LOOKBACK, 60):
        assert cursor.take(*check(cursor, [Arrival(float(second + zone), {})], second))
    assert cursor.size == pytest.approx((LOOKBACK + max(zone, 0)) / 60, abs=3)


@pytest.mark.parametrize("zone", [0, -5 * 3600])
def test_a_date_in_the_future_hides_nothing(zone):
    cursor = started(Cursor, [Arrival(10.0**10, {})], 100_000)
    cursor.take(*check(cursor, [Arrival(10.0**9, {})], 200_000))
    assert cursor.take(*check(cursor, [Arrival(200_001.0 + zone, {})], 200_002))


@pytest.mark.parametrize(
    ("changes", "is_new"),
    [
        pytest.param({"changed": 10**6}, False, id="chmod, long after"),
        pytest.param({"inode": 2}, False, id="mounted anew"),
        pytest.param({"inode": 2, "changed": 9}, True, id="replaced"),
        pytest.param({"size": 2}, True, id="grown"),
        pytest.param({"folder": "renamed"}, True, id="moved with its folder"),
    ],
)
def test_what_makes_a_file_new(changes, is_new):
    cursor = restarted(started(FileCursor, [file("a")], 100))
    assert fired(cursor, [file("a", **changes)], 10**6) == ["a"] * is_new


def test_a_file_fires_once_it_has_stopped_changing():
    cursor = started(FileCursor, [], 0)
    for second in range(100):
        assert cursor.take(*check(cursor, [file("a", second, size=second // (QUIET - 1))], second)) == []
    assert fired(cursor, [file("a", 99, size=99)], 100) == ["a"]


def test_a_folder_that_is_away_for_days_does_not_fire_again_whatever_arrives_elsewhere():
    cursor = started(FileCursor, there := [file("old", folder="mount")], 0)
    assert fired(cursor, [file("new", 10)], 10) == ["new"]
    assert fired(cursor, [file("newer", 10**5)], 10**5) == ["newer"]
    assert fired(restarted(cursor), there, AWAY_FOR - 100) == []


def test_a_file_that_is_moved_out_and_back_fires_again():
    cursor = started(FileCursor, [file("a")], 0)
    assert fired(cursor, [], 10) == []
    assert fired(cursor, [file("a", 20)], 20) == ["a"]


def test_files_that_have_passed_through_are_forgotten():
    cursor = started(FileCursor, [], 0)
    for minute in range(600):
        assert fired(cursor, [file("stays"), file(minute, minute)], minute * 60)[-1] == minute
    assert cursor.size < 75


def test_an_older_cursor_gives_way_without_losing_or_repeating_a_file():
    there = [file("old", 5), file("meanwhile", 9500), file("moved in", 5, folder="new")]
    older = {"version": 2, "floor": 9000.0, "seen": {}, "places": pack({mark_of("in")})}
    (cursor := new_cursor(FileCursor)).restore(older)
    assert cursor.take(*check(cursor, there, 10_000)) == []
    assert sorted(fired(restarted(cursor), there, 10_001)) == ["meanwhile", "moved in"]
