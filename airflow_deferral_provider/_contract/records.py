"""What the contract is told, what it remembers, and the steps that it asks for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from airflow_deferral_provider._contract.answer import Answer, Fault

#: For ``quiet_period``: ``[fingerprint, since]`` of what was last found.
Seen = list[Any]


class Rules(NamedTuple):
    """A sensor's arguments and the deployment's settings."""

    mode: Literal["poke", "reschedule", "deferred"]
    timeout: float
    poke_interval: float
    exponential_backoff: bool = False
    max_wait: float | None = None
    execution_timeout: float | None = None
    soft_fail: bool = False
    silent_fail: bool = False
    never_fail: bool = False
    quiet_period: float = 0.0
    late_after: float | None = None
    #: A user's callable has a say, so only a worker can end the wait.
    judged: bool = False
    #: The poke is a user's code. A helper process runs it for the trigger, and its answer is only a hint.
    hinted: bool = False
    #: A worker may work out another condition than the one that it gave to the trigger.
    condition_may_change: bool = False
    min_deferral: float = 0.0
    max_outage: float = 1800.0
    recheck_interval: float = 0.0
    #: The sensor's own, which the contract only passes on.
    request_timeout: float | None = None
    #: For messages: what is waited for.
    awaited: str = ""


class TryState(NamedTuple):
    """What a try remembers between its runs on a worker. It is stored, so a new field needs a default."""

    started_at: float
    deadline: float
    #: The attributes that every resume gets back: the template fields as first rendered, and a job's id.
    arguments: Mapping[str, Any] = {}
    #: Whether the sensor has started work elsewhere, which must not be started twice.
    started_work: bool = False
    deferred_at: float = 0.0
    outage_since: float | None = None
    #: Passing faults in a row, in this run.
    faults: int = 0
    #: The kind of trouble for which workers are poking, so that it is warned of once.
    fallback: str | None = None
    #: When this package's trigger last could not run at all.
    crashed_at: float | None = None
    seen: Seen | None = None
    warned_of_doubt: bool = False
    #: As JSON, the part that an event held of what a trigger found. The wait can now only succeed.
    found_in_part: str | None = None
    #: A helper has said "true" where a worker did not, so no other is asked in this try.
    distrusts_helper: bool = False
    #: The last answer that was told in the log, since when it has held, and how many have been told.
    answer: str | None = None
    answered_at: float | None = None
    answers_told: int = 0
    #: ``late_after`` has passed, and its callbacks have had their one call.
    is_late: bool = False
    #: Set if a check has an effect. It is the key with which the trigger seals what it has found.
    effect_key: str | None = None


class Poke(NamedTuple):
    """What one poke on a worker learnt."""

    #: What the source said, if it said anything.
    answer: Answer | None = None
    #: What went wrong at the source or in the user's code. A "failed" answer is a lasting fault too.
    fault: Fault | None = None
    #: The exception behind the fault.
    error: BaseException | None = None
    #: Whether the wait is over, and what the task then returns.
    done: bool = False
    value: Any = None
    seen: Seen | None = None

    @property
    def until(self) -> float:
        """The time before which there is no point in asking again."""
        outcome = self.fault or self.answer
        return (outcome.until if outcome else None) or 0.0

    @property
    def holds_from(self) -> float | None:
        return self.answer.holds_from if self.answer and self.answer.state == "not_yet" else None


class Plan(NamedTuple):
    """What a trigger is told besides its condition. It is stored, so a new field needs a default."""

    poke_interval: float = 60.0
    #: When to wake a worker whatever has happened: the deadline, or sooner.
    recheck_at: float | None = None
    #: The event is held until then.
    not_before: float = 0.0
    #: With ``exponential_backoff``: when the wait began, and the longest interval.
    backoff_since: float | None = None
    max_wait: float | None = None
    #: A worker judges what is found, so the event carries no value.
    confirm: bool = False
    #: The fingerprint of what a worker has already turned down.
    rejected: str | None = None
    outage_since: float | None = None
    max_outage: float = 1800.0
    #: Workers are poking anyway, so no fault wakes one early.
    tolerate_faults: bool = False
    #: The source has asked not to be checked before then.
    check_after: float = 0.0
    quiet_period: float = 0.0
    seen: Seen | None = None
    #: As in ``TryState``. With it, an answer is final, because no worker could get the same one again.
    effect_key: str | None = None


class Notice(NamedTuple):
    """A line for the task's log."""

    level: Literal["info", "warning", "error"]
    text: str


@dataclass(frozen=True)
class Succeed:
    value: Any


@dataclass(frozen=True)
class Skip:
    message: str
    error: BaseException | None = None


@dataclass(frozen=True)
class Fail:
    #: Airflow retries every kind but "timeout" and "final".
    kind: Literal["timeout", "final", "outage", "execution_timeout", "error"]
    message: str
    #: The exception to raise, where there already is one.
    error: BaseException | None = None


@dataclass(frozen=True)
class Sleep:
    until: float


@dataclass(frozen=True)
class Reschedule:
    until: float


@dataclass(frozen=True)
class Defer:
    """Hand the wait over. ``deferral.plan`` says to what, and for how long."""


Step = Succeed | Skip | Fail | Sleep | Reschedule | Defer
