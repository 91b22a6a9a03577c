"""Decides, from one wait's outcomes so far, whether its task should wake. Does no I/O."""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider import _pace
from airflow_deferral_provider._quiet import Quiet
from airflow_deferral_provider.sources._answer import Answer, Fault
from airflow_deferral_provider.triggers import _events

if TYPE_CHECKING:
    from airflow_deferral_provider.triggers.base import ConditionTrigger


class Verdict:
    __slots__ = (
        "_doubt_until",
        "_doubted",
        "_first_answer_by",
        "_trigger",
        "_trusted",
        "fault",
        "outage_since",
        "quiet",
    )

    def __init__(self, trigger: ConditionTrigger) -> None:
        now = time.time()
        self._trigger = trigger
        self.outage_since = trigger.outage_since
        #: Why the last check had no answer. Workers stand down only for a trigger that has had one.
        self.fault = Fault("no answer yet", passing=True) if trigger.tolerate_faults else None
        #: If the worker got an answer and this triggerer never does, it may have no route. A worker
        #: then looks long before max_outage.
        self._first_answer_by = math.inf if trigger.outage_since else now + _pace.FALLBACK_INTERVAL
        #: An answer that may be about another folder is doubted, until one has proved to be about ours.
        self._doubted: Answer | None = None
        self._trusted = False
        self._doubt_until = now + max(trigger._interval(), _pace.SAFETY_INTERVAL)
        self.quiet = Quiet(trigger.quiet_period, trigger.seen)

    @property
    def wake_at(self) -> float:
        """When a worker must look, if nothing changes."""
        trigger = self._trigger
        wake_at = min(trigger.recheck_at or math.inf, self._doubt_until if self._doubted else math.inf)
        if self.fault and self.outage_since is not None and not trigger.tolerate_faults:
            return min(wake_at, self.outage_since + trigger.max_outage, self._first_answer_by)
        return wake_at

    def recheck(self) -> dict[str, Any]:
        if self._doubted and not self.fault:
            return _events.doubt(self._doubted.fingerprint)
        return self._with_seen(_events.recheck(self.fault.message if self.fault else None, self.outage_since))

    def take(self, outcome: Answer | Fault) -> dict[str, Any] | None:
        """The event that an outcome calls for, if any."""
        trigger = self._trigger
        if isinstance(outcome, Fault):
            self.fault = outcome
            if not trigger.tolerate_faults:
                if not outcome.passing:
                    return _events.recheck(outcome.message, None)
                self.outage_since = self.outage_since or time.time()
            return None
        self.fault, self.outage_since, self._first_answer_by = None, None, math.inf
        self._trusted = self._trusted or not outcome.foreign
        self._doubted = None if self._trusted else outcome
        is_quiet = self.quiet.observe(outcome.fingerprint)
        is_rejected = trigger.rejected is not None and outcome.fingerprint == trigger.rejected
        if outcome.state == "not_yet" or is_rejected or not is_quiet:
            return None
        if outcome.state == "found" and not trigger.confirm and not self._doubted:
            return self._with_seen(_events.found(outcome.value))
        return self.recheck()

    def _with_seen(self, event: dict[str, Any]) -> dict[str, Any]:
        return {**event, "seen": self.quiet.seen} if self.quiet.seen else event
