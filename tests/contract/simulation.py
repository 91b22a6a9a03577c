"""Drives the contract's functions as Airflow and the runtime would, with no I/O and a clock of its own."""

import json
import math

from airflow_deferral_provider._contract import events, pace, pause, trigger, worker
from airflow_deferral_provider._contract.answer import Answer, Fault
from airflow_deferral_provider._contract.records import (
    Continue,
    Defer,
    Fail,
    Poke,
    Reschedule,
    Skip,
    State,
    Succeed,
)
from airflow_deferral_provider._contract.states import Situation

START = 1_000_000.0


class Try:
    """A source is a function from the time to an answer or a fault. A judge turns down "unfit"."""

    def __init__(
        self, rules, obstacle=None, *, judged=False, in_a_helper=False, clock_times=(math.inf, math.inf)
    ):
        self.rules, self.now, self.judged = rules, START, judged
        self.trust = "earned" if in_a_helper else "confirm" if judged else "counts"
        #: Why no trigger can be given this wait, for as long as it is set.
        self.obstacle = obstacle
        #: Seconds from the start to ``timeout_at`` and to ``late_at``.
        self.clock_times = [START + each for each in clock_times]
        self.state = self._fresh_state()
        self.step = self.timeout = self.last_poke = None
        self.runs, self.notices = [], []
        self.helper_has_agreed = False

    @property
    def has_ended(self):
        return isinstance(self.step, Succeed | Continue | Skip | Fail)

    def run_worker(self, source, event=None, triggerer_alive=True):
        """One poke, or one resume."""
        rules, now = self.rules, self.now
        self.runs.append(now)
        self.last_poke = None
        if isinstance(self.step, Reschedule):
            self.state = self._fresh_state()
        step = self._note(worker.after_event(rules, self.state, event, now))
        if not (step := step or worker.before_poke(rules, self.state, now)):
            self.last_poke = poke = self._poke_after(event, source)._replace(trust=self.trust)
            step = self._note(worker.after_poke(rules, self.state, event, poke, now))
        if not step:
            situation = Situation(rules, self.state, event, poke, now, self.obstacle, triggerer_alive)
            step = self._note(pause.choose(situation))
        if isinstance(step, Defer):
            plan, self.timeout = pause.on_leaving(rules, step.plan, now)
            step = Defer(step.state, plan, step.trouble)
        self.step = worker.give_up(rules, step, False) if isinstance(step, Skip | Fail) else step

    def pause(self, source):
        """Let time pass until a worker runs next, and return the event that it gets."""
        if not isinstance(self.step, Defer):
            self.now = self.step.until
            return None
        plan = self.step.plan
        if self.step.state is State.ON_A_TIMER:
            self.now = plan.recheck_at
            return None
        event = self._run_trigger(plan, self._in_a_helper(source) if self.trust == "earned" else source)
        self.now = max(self.now, plan.not_before)
        return events.parse(json.loads(json.dumps(events.dump(event, mask=lambda value: value))))

    def finish(self, source):
        while not self.has_ended:
            self.run_worker(source, self.step and self.pause(source))
        return self

    def _run_trigger(self, plan, source):
        self.now = check_at = max(self.now, min(plan.check_after, plan.recheck_at))
        watch, faults = trigger.start(plan, self.now), 0
        while check_at < trigger.wake_at(plan, watch):
            self.now, outcome = check_at, source(check_at)
            watch, event, _ = trigger.after_check(plan, watch, outcome, self.now)
            if event:
                return event
            faults = faults + 1 if outcome.is_fault else 0
            check_at = self.now + max(pace.after_faults(trigger.interval(plan, self.now), faults), 1)
            quiet_at = pace.quiet_at(watch.seen, plan.quiet_period)
            check_at = max(min(check_at, quiet_at) if quiet_at > self.now else check_at, outcome.until or 0)
        self.now = max(self.now, trigger.wake_at(plan, watch))
        return trigger.recheck(watch)

    def _in_a_helper(self, source):
        """It runs the worker's whole poke, judge included, and reports the result of one that is true."""

        def poke(now):
            outcome = self._poke(source(now), self.rules)
            if outcome.fault:
                return outcome.fault
            if outcome.done:
                report = events.dump(events.Poked(json.dumps(outcome.value)), str)
                return Answer.found(report, fingerprint=trigger.TRUE_POKE)
            if outcome.seen != self.state.seen:
                return Answer.found(events.dump(events.Recheck(seen=outcome.seen), str))
            self.helper_has_agreed = True
            return Answer.not_yet()

        return poke

    def _poke_after(self, event, source):
        if not isinstance(event, events.Poked):
            return self._poke(source(self.now), self.rules)
        if event.is_confirmed or self.helper_has_agreed:
            return Poke(done=True, value=json.loads(event.report))
        poke = self._poke(source(self.now), self.rules)
        return poke if poke.done or poke.fault else poke._replace(disputed=event.report)

    def _poke(self, outcome, rules):
        if isinstance(outcome, Fault):
            return Poke(fault=outcome)
        answer, seen = worker.settle(rules, self.state, outcome, self.now)
        if answer.state == "failed":
            return Poke(answer, Fault(answer.note, passing=False), seen=seen)
        done = answer.state == "found" and not (self.judged and answer.value == "unfit")
        return Poke(answer, done=done, value=answer.value, seen=seen)

    def _fresh_state(self):
        return worker.start(self.rules, START, *self.clock_times)

    def _note(self, result):
        self.state, step, notices = result
        self.notices += notices
        return step
