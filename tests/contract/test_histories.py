"""The contract's promises, over any history of answers, faults, helpers, obstacles, crashes and events."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from airflow_deferral_provider._contract import pace, troubles, worker
from airflow_deferral_provider._contract.answer import Answer, Fault
from airflow_deferral_provider._contract.events import Crashed, Found, TimedOut
from airflow_deferral_provider._contract.pause import GRACE
from airflow_deferral_provider._contract.records import Continue, Defer, Fail, Rules, Skip, State, Succeed
from tests.contract.simulation import START, Try

SOURCES = {
    "absent": lambda now: Answer.not_yet(),
    "there": lambda now: Answer.found("data"),
    "secret": lambda now: Answer.found("data", storable=False),
    "unfit": lambda now: Answer.found("unfit"),
    "changing": lambda now: Answer.found("unfit", fingerprint=str(now)),
    "elsewhere": lambda now: Answer.found("unfit", doubt=("another folder", "mount it")),
    "failed": lambda now: Answer.failed("the job failed"),
    "down": lambda now: Fault("refused", passing=True),
    "throttled": lambda now: Fault("503", passing=True, until=now + 700),
    "forgotten": lambda now: Fault("404", passing=True, missing=True),
    "broken": lambda now: Fault("no such table", passing=False),
}
# Most histories would end at their first step if each source were as likely as the others.
sources = st.sampled_from([*SOURCES, *["absent"] * 8, *["down"] * 3]).map(SOURCES.get)
flags = st.sampled_from([{}, {"soft_fail": True}, {"never_fail": True}, {"continue_on_timeout": True}])
OBSTACLES = [troubles.unstorable("sql"), troubles.UNREPEATABLE, troubles.NOTHING_TO_WATCH]
obstacles = st.sampled_from([*[None] * 6, *OBSTACLES])


def rules_with(**arguments):
    return st.builds(lambda flags, **more: Rules(**flags, **more), flags, **arguments)


class Wait(RuleBasedStateMachine):
    @initialize(
        rules=rules_with(
            mode=st.sampled_from(["deferred", "deferred", "deferred", "poke", "reschedule"]),
            timeout=st.sampled_from([20_000, 3000, 100, 0]),
            poke_interval=st.sampled_from([3600, 200, 30]),
            exponential_backoff=st.booleans(),
            execution_timeout=st.sampled_from([None, None, 5000]),
            silent_fail=st.booleans(),
            quiet_period=st.sampled_from([0, 0, 250]),
            late_after=st.sampled_from([None, 50, 2500]),
            announces_lateness=st.sampled_from([True, True, False]),
            min_deferral=st.just(8),
            max_outage=st.sampled_from([1800, 500]),
            recheck_interval=st.sampled_from([0, 4000]),
        ),
        source=sources,
        obstacle=obstacles,
        judged=st.booleans(),
        in_a_helper=st.booleans(),
        clock_times=st.tuples(
            st.sampled_from([math.inf, math.inf, -50, 1500]), st.sampled_from([math.inf, math.inf, -50, 700])
        ),
    )
    def start(self, rules, source, obstacle, **check):
        if rules.mode == "reschedule":
            rules = rules._replace(quiet_period=0, announces_lateness=False)  # it could not remember
        self.it, self.source, self.events, self.mishaps = Try(rules, obstacle, **check), source, [], 0
        self.it.run_worker(source)

    @rule(in_triggerer=sources, on_worker=sources, triggerer_alive=st.booleans())
    def the_wait_goes_on(self, in_triggerer, on_worker, triggerer_alive):
        if not self.it.has_ended:
            self.events.append(self.it.pause(in_triggerer))
            self.source = on_worker
            self.it.run_worker(on_worker, self.events[-1], triggerer_alive)

    @rule(in_triggerer=sources, on_worker=sources)
    def the_same_keeps_happening(self, in_triggerer, on_worker):
        for _ in range(12):
            self.the_wait_goes_on(in_triggerer, on_worker, True)

    @rule(obstacle=obstacles, source=sources)
    def an_obstacle_comes_or_goes(self, obstacle, source):
        if not self.it.has_ended:
            self.it.obstacle = obstacle
            self.the_wait_goes_on(source, source, True)

    @rule(mishap=st.sampled_from(["crash", "lost event", "repeated event"]), source=sources)
    def airflow_fails_us(self, mishap, source):
        if isinstance(self.it.step, Defer):
            self.mishaps += 1
            self.it.now += self.it.timeout if mishap == "lost event" else 1
            again = next(reversed(self.events), None)
            self.events.append({"crash": Crashed(), "lost event": TimedOut()}.get(mishap, again))
            self.it.run_worker(source, self.events[-1])

    @invariant()
    def it_ends_by_its_deadline(self):
        it = self.it
        assert it.has_ended or it.now < it.state.deadline
        assert it.now <= max(it.state.deadline, START) + it.rules.min_deferral + GRACE
        assert it.state.deadline <= min(START + it.rules.timeout, it.clock_times[0])

    @invariant()
    def a_timeout_that_leaves_the_run_green_needs_a_confirmed_absence(self):
        it = self.it
        if isinstance(it.step, Continue | Skip) and not it.rules.never_fail:
            assert it.rules.soft_fail if isinstance(it.step, Skip) else it.rules.continue_on_timeout
            assert it.now >= it.state.deadline
            assert (it.last_poke.fault, it.last_poke.done) == (None, False)

    @invariant()
    def with_continue_on_timeout_only_a_fault_is_a_timeout(self):
        it = self.it
        if it.rules.continue_on_timeout and isinstance(it.step, Fail) and it.step.kind == "timeout":
            assert it.last_poke.fault

    @invariant()
    def it_succeeds_if_and_only_if_something_was_found(self):
        it = self.it
        trigger_found = any(isinstance(event, Found) for event in self.events)
        if it.has_ended and (it.last_poke or isinstance(it.step, Succeed)):  # else execution_timeout passed
            assert isinstance(it.step, Succeed) == (trigger_found or it.last_poke.done)

    @invariant()
    def a_helper_that_has_never_agreed_with_a_worker_ends_nothing(self):
        it = self.it
        if it.trust == "earned" and isinstance(it.step, Succeed) and not it.helper_has_agreed:
            assert it.last_poke.answer.state == "found"  # which only a worker's own poke has

    @invariant()
    def where_no_trigger_may_watch_workers_poke_and_the_log_says_why(self):
        it = self.it
        if isinstance(it.step, Defer) and (it.obstacle or it.state.fallback == troubles.NOT_REPEATED.kind):
            assert it.step.state is State.ON_A_TIMER
            assert any(notice.text.startswith(it.step.trouble.cause) for notice in it.notices)
            interval = max(worker.interval(it.rules, it.state, it.now), pace.FALLBACK_INTERVAL)
            assert it.step.plan.recheck_at <= max(it.now + interval, it.last_poke.until)

    @invariant()
    def a_helper_is_never_relied_on_for_long(self):
        it = self.it
        if isinstance(it.step, Defer) and it.trust == "earned":
            interval = max(worker.interval(it.rules, it.state, it.now), pace.MAX_SAFETY_INTERVAL)
            assert it.step.plan.recheck_at <= it.now + interval

    @invariant()
    def it_is_told_once_and_on_time_that_it_is_late(self):
        it = self.it
        told = [notice for notice in it.notices if notice.text.startswith("Late")]
        assert len(told) <= it.rules.announces_lateness
        late_at = min(START + (it.rules.late_after or math.inf), it.clock_times[1])
        if it.rules.announces_lateness:
            assert (
                it.now >= late_at if told else it.now <= max(late_at, START) + it.rules.min_deferral + GRACE
            )

    @invariant()
    def worker_runs_are_bounded(self):
        """Twice those of reschedule mode, and a few more at the ends, when late and at each mishap."""
        it = self.it
        pause = min(it.rules.poke_interval, it.rules.quiet_period or it.rules.poke_interval)
        assert len(it.runs) <= 6 + 2 * self.mishaps + 2 * (it.now - START) / pause

    def teardown(self):
        if hasattr(self, "it"):
            while not self.it.has_ended:
                self.the_wait_goes_on(self.source, self.source, True)
                self.it_ends_by_its_deadline()
            self.a_timeout_that_leaves_the_run_green_needs_a_confirmed_absence()
            self.with_continue_on_timeout_only_a_fault_is_a_timeout()
            self.worker_runs_are_bounded()


TestAnyHistory = Wait.TestCase
TestAnyHistory.settings = settings(max_examples=600, stateful_step_count=8)

SPAN = 100
STATES = [
    "absent",
    "absent",
    "down",
    "throttled",
    "throttled",
    "unfit",
    "failed",
    "broken",
    "there",
    "secret",
]


def timeline(spans):
    """A source that is in each state for a span. One that throttles names the time at which it stops."""

    def source(now):
        index = min(int((now - START) // SPAN), len(spans) - 1)
        if spans[index] != "throttled":
            return SOURCES[spans[index]](now)
        end = next((n for n in range(index, len(spans)) if spans[n] != "throttled"), 99)
        return Fault("503", passing=True, until=START + end * SPAN)

    return source


def outcome(rules, source, obstacle=None, **check):
    step = Try(rules, obstacle, **check).finish(source).step
    return step.kind if isinstance(step, Fail) else step if isinstance(step, Succeed) else type(step)


@settings(max_examples=500)
@given(
    rules_with(timeout=st.sampled_from([150, 550, 1250]), silent_fail=st.booleans(),
               mode=st.just("poke"), poke_interval=st.just(10), min_deferral=st.just(8)),
    st.lists(st.tuples(st.sampled_from(STATES), st.integers(1, 4)), min_size=1),
    st.sampled_from([250, 10_000]),
    st.sampled_from(OBSTACLES),
    st.booleans(),
)  # fmt: skip
def test_the_modes_agree(rules, stretches, max_outage, obstacle, judged):
    source = timeline([name for name, length in stretches for _ in range(length)])
    rules = rules._replace(max_outage=max_outage)
    poking = outcome(rules, source, judged=judged)
    assert outcome(rules._replace(mode="deferred"), source, judged=judged) == poking
    assert outcome(rules._replace(mode="deferred"), source, judged=judged, in_a_helper=True) == poking
    # Reschedule mode has no memory of an outage, and pokes that come once a minute time one only roughly.
    if max_outage > rules.timeout:
        assert outcome(rules._replace(mode="deferred"), source, obstacle, judged=judged) == poking
        assert outcome(rules._replace(mode="reschedule"), source, judged=judged) == poking


@given(st.sampled_from(["poke", "reschedule", "deferred"]), st.integers(1, 30), st.integers(0, 30))
def test_a_time_counts_only_if_it_is_not_after_the_timeout(mode, target, timeout):
    moment = START + target
    rules = Rules(mode, timeout, poke_interval=3600, min_deferral=8)

    def clock(now):
        return (Answer.found if now >= moment else Answer.not_yet)("", holds_from=moment)

    assert outcome(rules, clock) == ("timeout" if target > timeout else Succeed(""))


def test_a_triggerer_that_keeps_finding_what_workers_do_not_is_warned_of_once_and_paced():
    it = Try(Rules("deferred", timeout=36_000, poke_interval=3600, min_deferral=8), judged=True)
    it.run_worker(SOURCES["absent"])
    while not it.has_ended:
        it.run_worker(SOURCES["absent"], it.pause(SOURCES["there"]))
    assert [run - START for run in it.runs] == [0, *range(8, 36_000, 3600), 36_000]
    [warning] = [notice.text for notice in it.notices if notice.level == "warning"]
    assert "The triggerer found what this worker does not, so a worker will poke every 3600 s" in warning


@pytest.mark.parametrize("at_first", ["down", "absent"])
@pytest.mark.parametrize(("in_triggerer", "is_blamed"), [("down", False), ("broken", True)])
def test_a_triggerer_that_is_back_during_an_outage_is_blamed_only_for_its_own_fault(
    at_first, in_triggerer, is_blamed
):
    it = Try(Rules("deferred", timeout=36_000, poke_interval=10, max_outage=1800, min_deferral=8))
    it.run_worker(SOURCES[at_first], triggerer_alive=False)
    while not it.has_ended:
        it.run_worker(SOURCES["down"], it.pause(SOURCES[in_triggerer]))
    blame = [notice for notice in it.notices if "This worker reached the source" in notice.text]
    assert (it.step.kind, len(blame)) == ("outage", is_blamed)
    if not is_blamed:  # it sits out the rest of the outage, with no worker
        assert [run - START for run in it.runs] == [0, 60, 1800 if at_first == "down" else 1860]


def test_a_result_that_workers_cannot_read_again_is_given_up_on_after_max_outage():
    it = Try(Rules("deferred", timeout=36_000, poke_interval=10, max_outage=120, min_deferral=8))
    it.run_worker(SOURCES["absent"])
    while not it.has_ended:
        it.run_worker(SOURCES["down"], it.pause(SOURCES["secret"]))
    assert (it.step, [run - START for run in it.runs]) == (Succeed(None), [0, 8, 68, 128])


def test_a_fingerprint_on_not_yet_costs_no_worker_runs():
    def runs(answer):
        return Try(Rules("deferred", timeout=36_000, poke_interval=60)).finish(lambda now: answer).runs

    assert runs(Answer.not_yet(fingerprint="half way")) == runs(Answer.not_yet())


def test_a_routine_recheck_does_not_give_up_on_a_source_that_has_asked_to_be_left_alone():
    rules = Rules("deferred", timeout=550, poke_interval=10, max_outage=250, recheck_interval=300)
    assert outcome(rules, timeline(["down", "throttled", "throttled", "throttled", "there"])) == Succeed(
        "data"
    )
