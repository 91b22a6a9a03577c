"""The scheduler alone, on a clock that jumps to whatever is next."""

import asyncio
import gc
import itertools
import selectors
import weakref
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_deferral_provider._checks.rates import RateLimit
from airflow_deferral_provider._checks.time_limit import TimeLimit
from airflow_deferral_provider._contract.pace import MAX_FAULT_BACKOFF
from airflow_deferral_provider._triggerer.scheduler import Scheduler, Turns
from airflow_deferral_provider._triggerer.scheduler.group import (
    COALESCE,
    HEARTBEAT,
    LINGER,
    PATIENCE,
    PUSHED_BATCH_RATE,
)


class JumpingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.now = 1000.0
        loop = self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                assert timeout is not None, "everything waits for ever"
                loop.now += timeout
                return []

        super().__init__(Selector())

    def time(self):
        return self.now


def simulate(main):
    async def in_a_world():
        await main(World())

    with asyncio.Runner(loop_factory=JumpingLoop) as runner:
        runner.run(in_a_world())


class Result(NamedTuple):
    state: str
    until: float | None = None

    @property
    def is_fault(self):
        return self.state == "fault"


class World:
    """Conditions that are set by hand, behind backends that note every check."""

    def __init__(self):
        self.now = asyncio.get_running_loop().time
        self.scheduler = Scheduler(wall_clock=self.now)
        self.states = {}
        self.delays = {}
        self.checks = []
        self.loads = []
        self.topics = lambda: None
        self.backends = weakref.WeakSet()
        self.open = 0

    def wait(self, name, interval=5, group="g"):
        async def until_met():
            with self.scheduler.watch(group, lambda: Backend(self), {"name": name}, lambda: interval) as wait:
                while await wait.change(timeout=10**6) != Result("met"):
                    pass
                return self.now()

        return asyncio.create_task(until_met())

    def times(self, name):
        return [time for time, names in self.checks if name in names]


class Backend:
    concurrency = 3

    def __init__(self, world):
        self.world = world
        world.open += 1
        world.backends.add(self)

    async def prepare(self):
        await asyncio.sleep(self.world.delays.get("open", 0))
        return Result("fault") if self.world.states.get("open") == "fault" else None

    def batch_key(self, condition):
        return None if condition["name"].startswith("solo") else "all"

    def lane(self, condition):
        return condition["name"].partition(":")[2]

    async def check(self, conditions, lane):
        world, names = self.world, [condition["name"] for condition in conditions]
        world.checks.append((world.now(), names))
        states = [world.states.get(name, "absent") for name in names]
        await asyncio.sleep(max(world.delays.get(name, 0) for name in names))
        if "crash" in states:
            raise KeyError("a bug")
        return [Result(state) for state in states]

    push_gap = 0.5
    restarts_checks = True
    turns = Turns()

    def topic(self, condition):
        return condition["name"][:4]

    async def listen(self, topics):
        self.world.topics = weakref.ref(topics)
        await asyncio.Event().wait()

    def report(self, load):
        self.world.loads.append(load)

    async def close(self):
        self.world.open -= 1


NAMES = st.sampled_from(["a", "b", "c", "solo1", "solo2"])
STEPS = st.one_of(
    st.tuples(st.just("join"), NAMES, st.sampled_from([0, 1, 5, 7.5, 60]), st.sampled_from("gh")),
    st.tuples(st.just("notify"), st.sampled_from(["a", "solo"])),
    st.tuples(st.just("cancel"), st.integers(0, 20)),
    st.tuples(st.just("set"), NAMES | st.just("open"), st.sampled_from(["met", "absent", "fault", "crash"])),
    st.tuples(st.just("delay"), NAMES | st.just("open"), st.sampled_from([0, 0.1, 8])),
    st.tuples(st.just("sleep"), st.sampled_from([0, 0.01, 0.25, 5, LINGER, 40])),
)


@settings(max_examples=300)
@given(st.lists(STEPS, max_size=30))
def test_in_any_order_no_wait_is_lost_and_nothing_leaks(steps):
    async def main(world):
        waits, cancelled, crashes = [], set(), False
        for kind, *arguments in steps:
            if kind == "join":
                waits.append(world.wait(*arguments))
            elif kind == "cancel" and waits:
                wait = waits[arguments[0] % len(waits)]
                cancelled.update([wait] if wait.cancel() else [])
            elif kind == "notify" and world.topics():
                world.topics().notify(arguments[0])
            elif kind == "sleep":
                await asyncio.sleep(arguments[0])
            elif kind in ("set", "delay"):
                (world.states if kind == "set" else world.delays)[arguments[0]] = arguments[1]
                crashes |= arguments[1] == "crash"
        world.states = dict.fromkeys(["a", "b", "c", "solo1", "solo2"], "met")
        world.delays = {}
        await asyncio.sleep(60 + 3 * 8 + 1)
        for wait in waits:
            assert wait.done()
            assert wait.cancelled() == (wait in cancelled)
            assert (
                wait.cancelled() or wait.exception() is None or (crashes and "a bug" in str(wait.exception()))
            )
        await asyncio.sleep(LINGER + HEARTBEAT)
        assert (world.scheduler.groups, world.open) == ({}, 0)
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert [timer for timer in asyncio.get_running_loop()._scheduled if not timer.cancelled()] == []

    simulate(main)


def test_a_group_that_has_ended_is_freed():
    async def main(world):
        world.states["a"] = "met"
        await world.wait("a")
        await asyncio.sleep(LINGER + HEARTBEAT)
        gc.collect()
        assert not world.backends

    simulate(main)


def test_waits_that_began_apart_fall_into_one_batch_and_equal_ones_are_checked_once():
    async def main(world):
        for name in "abcab":
            world.wait(name)
            await asyncio.sleep(1.3)
        await asyncio.sleep(1)
        world.checks.clear()
        await asyncio.sleep(20)
        assert [sorted(names) for _, names in world.checks] == [["a", "b", "c"]] * 4

    simulate(main)


def test_first_checks_are_coalesced():
    async def main(world):
        for n in range(1000):
            world.wait(str(n), interval=60)
            await asyncio.sleep(0.001)
        await asyncio.sleep(COALESCE)
        assert sum(len(names) for _, names in world.checks) == 1000
        assert len(world.checks) <= 5

    simulate(main)


@given(st.lists(st.floats(0.3, 100), min_size=1, max_size=4), st.floats(0, 10))
@settings(max_examples=30)
def test_no_wait_goes_longer_than_its_interval_unchecked(intervals, start):
    async def main(world):
        await asyncio.sleep(start)
        for n, interval in enumerate(intervals):
            world.wait(str(n), interval)
        await asyncio.sleep(250)
        for n, interval in enumerate(intervals):
            assert max(b - a for a, b in itertools.pairwise(world.times(str(n)))) <= interval + 1e-3

    simulate(main)


def test_a_slow_check_delays_no_other():
    async def main(world):
        world.delays["solo1"] = 1000
        world.wait("solo1")
        quick = world.wait("solo2")
        await asyncio.sleep(12)
        world.states["solo2"], met_at = "met", world.now()
        assert await quick - met_at <= 5

    simulate(main)


def test_faults_back_off_up_to_a_limit_and_an_answer_ends_that():
    async def main(world):
        world.states["a"] = "fault"
        world.wait("a", interval=1)
        await asyncio.sleep(200)
        assert len(world.times("a")) < 15
        world.states.clear()
        await asyncio.sleep(MAX_FAULT_BACKOFF)
        world.checks.clear()
        await asyncio.sleep(10)
        assert len(world.times("a")) == 10

    simulate(main)


def test_blocks_that_share_a_time_limit_each_get_the_whole_of_it():
    async def main(world):
        limit, began = TimeLimit(10), world.now()

        async def block(starts, takes):
            await asyncio.sleep(starts)
            try:
                async with asyncio.timeout(None) as timeout:
                    limit.start(timeout)
                    try:
                        await asyncio.sleep(takes)
                    finally:
                        limit.stop(timeout)
            except TimeoutError:
                return "expired", world.now() - began
            return "ended", world.now() - began

        ends = await asyncio.gather(block(0, 1), block(2, 9), block(3, 99), block(3, 99), block(50, 99))
        assert ends == [("ended", 1), ("ended", 11), ("expired", 13), ("expired", 13), ("expired", 60)]

    simulate(main)


def test_a_shared_condition_follows_the_shortest_interval_of_those_that_still_wait():
    async def main(world):
        async def checks_in_a_minute():
            world.checks.clear()
            await asyncio.sleep(60)
            return len(world.checks)

        with world.scheduler.watch("g", lambda: Backend(world), {"name": "a"}, 30):
            await asyncio.sleep(41)
            assert await checks_in_a_minute() == 2
            with world.scheduler.watch("g", lambda: Backend(world), {"name": "a"}, 5):
                await asyncio.sleep(1)
                assert await checks_in_a_minute() == 12
            await asyncio.sleep(10)
            assert await checks_in_a_minute() == 2

    simulate(main)


def test_the_rate_limit_holds_halves_and_recovers():
    async def main(world):
        limit = RateLimit(100)

        async def seconds_for(turns):
            began = world.now()
            for _ in range(turns):
                await limit.turn()
            return world.now() - began

        assert await seconds_for(200) == pytest.approx(1.9, abs=0.05)
        limit.slow_down()
        limit.slow_down()
        assert await seconds_for(10) == pytest.approx(0.2, abs=0.02)
        await asyncio.sleep(10)
        assert await seconds_for(200) == pytest.approx(1.9, abs=0.05)

    simulate(main)


def test_a_notification_during_a_check_brings_another():
    async def main(world):
        world.delays["a"] = 0.4
        wait = world.wait("a", interval=3600)
        await asyncio.sleep(0.5)
        world.states["a"], met_at = "met", world.now()
        world.topics().notify("a")
        assert await wait - met_at < 1

    simulate(main)


@pytest.mark.parametrize(
    ("conditions", "most_per_second"), [(1, 1 / Backend.push_gap), (200, PUSHED_BATCH_RATE)]
)
def test_a_storm_of_notifications_is_no_storm_of_checks(conditions, most_per_second):
    async def main(world):
        for n in range(conditions):
            world.wait(f"solo{n}", interval=3600)
        await asyncio.sleep(1)
        world.checks.clear()
        for _ in range(2000):
            world.topics().notify("solo")
            await asyncio.sleep(0.01)
        assert 10 * most_per_second < len(world.checks) <= 20 * most_per_second + conditions

    simulate(main)


def test_load_is_reported_with_how_late_checks_run():
    async def main(world):
        world.states["solo0"] = "fault"
        for n in range(6):
            world.delays[f"solo{n}"] = 2
            world.wait(f"solo{n}", interval=60)
        await asyncio.sleep(11)
        assert world.loads[1] == (6, 1, pytest.approx(2))

    simulate(main)


REQUEST_TIMEOUT = 60


def lock(world, names):
    """From now on, each of these checks hangs until its time limit."""
    world.delays |= dict.fromkeys(names, REQUEST_TIMEOUT)
    world.states |= dict.fromkeys(names, "fault")


def longest_gap(world, name):
    return max(b - a for a, b in itertools.pairwise([*world.times(name), world.now()]))


@settings(max_examples=25)
@given(st.integers(1, 30), st.integers(0, 30), st.floats(0, 20), st.sampled_from([2, 3, 16]))
def test_a_locked_lane_delays_another_by_one_request_at_most(locked, position, locked_after, slots):
    async def main(world):
        names = [f"solo{n}:locked" for n in range(locked)]
        for name in [*names[:position], "solo:free", *names[position:]]:
            world.wait(name)
        await asyncio.sleep(locked_after)
        lock(world, names)
        await asyncio.sleep(REQUEST_TIMEOUT * (locked + 2) * 2)
        assert longest_gap(world, "solo:free") <= 5 + REQUEST_TIMEOUT + 1e-3
        assert all(len(world.times(name)) > 1 for name in names)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Backend, "concurrency", slots)
        simulate(main)


@pytest.mark.parametrize("lanes", [1, 30])
def test_checks_that_are_known_to_be_slow_delay_no_quick_one_whatever_their_lane(lanes):
    async def main(world):
        names = [f"solo{n}:{n % lanes}" for n in range(30)]
        world.delays = dict.fromkeys(names, 50)
        for name in [*names, "solo:0"]:
            world.wait(name)
        await asyncio.sleep(1000)
        world.checks.clear()
        await asyncio.sleep(1000)
        assert longest_gap(world, "solo:0") <= 5 + 1e-3

    simulate(main)


def test_quick_checks_that_fill_every_slot_do_not_starve_a_slow_one():
    async def main(world):
        world.states["solo:a"] = "fault"
        world.wait("solo:a")
        for n in range(100):
            world.delays[f"solo{n}:{n}"] = 0.9
            world.wait(f"solo{n}:{n}")
        await asyncio.sleep(300)
        assert longest_gap(world, "solo:a") <= MAX_FAULT_BACKOFF + 1

    simulate(main)


def test_a_quick_check_that_falls_silent_starts_again_and_then_gets_all_its_time():
    async def main(world):
        wait = world.wait("a")
        await asyncio.sleep(1)
        world.delays["a"], world.states["a"] = 3 * PATIENCE, "met"
        world.checks.clear()
        ended_at = await wait
        first, second = world.times("a")
        assert (second - first, ended_at - second) == pytest.approx((PATIENCE, 3 * PATIENCE))

    simulate(main)


def test_a_first_check_gets_all_its_time():
    async def main(world):
        world.delays["a"], world.states["a"] = 3 * PATIENCE, "met"
        await world.wait("a")
        assert len(world.checks) == 1

    simulate(main)


def test_notifications_keep_a_costly_check_running_for_a_quarter_of_the_time_at_most():
    async def main(world):
        world.delays["a"] = 2
        world.wait("a", interval=3600)
        await asyncio.sleep(1)
        for _ in range(800):
            world.topics().notify("a")
            await asyncio.sleep(0.1)
        assert 8 <= len(world.checks) <= 11

    simulate(main)


def test_a_wait_that_wants_only_the_latest_outcome_keeps_no_other():
    async def main(world):
        with world.scheduler.watch("g", lambda: Backend(world), {"name": "a"}, lambda: 1) as wait:
            wait.only_latest = True
            for n in range(10):
                world.states["a"] = str(n)
                await asyncio.sleep(1.5)
            assert [await wait.change(0), await wait.change(0)] == [Result("9"), None]

    simulate(main)
