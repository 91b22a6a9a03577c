"""What the contract is told, what it remembers, and the steps that it asks for."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Literal, NamedTuple

from airflow_deferral_provider._contract.answer import Answer, Fault

#: For ``quiet_period``: ``[fingerprint, since]`` of what was last found.
Seen = list[Any]
#: Why a wait goes on, safe to show: a source's note, and then whatever more is known.
Words = tuple[str, ...]

#: What it means when a trigger finds what it is watching for. These words are stored.
Trust = Literal[
    "counts",  # The task succeeds.
    "final",  # So it does, and a failure counts too. The check has an effect, so no worker may repeat it.
    "confirm",  # The trigger has run only a part of the check. A worker runs all of it, and may say no.
    "earned",  # A helper has run the whole poke. That counts, unless it may be true only on that machine.
]


class State(Enum):
    """Of a wait, between two pokes on a worker. ``states`` has the transitions."""

    #: It does not defer. It sleeps in its slot, or is rescheduled.
    OWN_MODE = auto()
    #: A trigger runs the check, and workers poke only now and then.
    WATCHED = auto()
    #: A trigger runs the check, but is not relied on until it has shown that it works.
    WORKERS_POKE = auto()
    #: No trigger runs the check. Airflow's own timer wakes the task for each poke.
    ON_A_TIMER = auto()


class Trouble(NamedTuple):
    """Why no trigger is relied on. ``troubles`` lists them."""

    #: Stored, so that each is warned of once.
    kind: str
    cause: str
    cure: str


class Stay(NamedTuple):
    """Why a task does not defer, where that is by design."""

    #: It goes on from "because".
    reason: str
    #: What would let it defer.
    cure: str

    def in_words(self, mode: str) -> str:
        return f"This sensor waits in {mode} mode, because {self.reason}. {self.cure}"


class Upstream(NamedTuple):
    """What a wait on another DAG is for, so that the list of waits can follow it there. It is stored."""

    dag_id: str
    #: Logical dates, in seconds since the epoch.
    dates: Sequence[float]
    task_ids: Sequence[str]
    group_id: str | None
    allowed: Sequence[str | None]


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
    continue_on_timeout: bool = False
    quiet_period: float = 0.0
    late_after: float | None = None
    #: Such a wait is long by design, so ``[deferral] late_after`` does not apply to it.
    waits_for_a_time: bool = False
    #: False if nobody is to be told, so that being late is only shown in the list of waits.
    announces_lateness: bool = True
    #: A worker may work out another condition than the one that it gave to the trigger.
    condition_may_change: bool = False
    #: What a worker has turned down, it would turn down again.
    judge_is_pure: bool = False
    min_deferral: float = 0.0
    max_outage: float = 1800.0
    recheck_interval: float = 0.0
    #: Why the mode is not "deferred", though that was asked for.
    stay: Stay | None = None
    #: For messages: what is waited for.
    awaited: str = ""
    upstream: Upstream | None = None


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
    #: The last answer that was logged, since when it has held, and how many have been logged.
    answer: str | None = None
    answered_at: float | None = None
    answers_told: int = 0
    #: Of each way in which a trigger may put that same answer.
    answer_digests: Sequence[str] = ()
    #: The instant that the sensor's ``late_at`` has come to. That of ``timeout_at`` is in the deadline.
    late_at: float | None = None
    #: The wait has turned late, and its callbacks have had their one call.
    is_late: bool = False
    #: Set if a check has an effect, or runs in a helper. What is found there is sealed with this key.
    effect_key: str | None = None
    #: For a user's code, as ``_traces.pins`` has them: what the first parse gave, and what has changed since.
    pins_of_the_parse: Sequence[Any] = ()
    pins_of_changes: Sequence[Any] | None = None
    #: By key, a digest of each XCom that pokes have pushed.
    pushed: Mapping[str, str] = {}
    #: While a stand-in watches, the fingerprint of its condition.
    watched: str | None = None
    #: How many times in a row a stand-in has seen a change just after the task had deferred.
    prompt_wakes: int = 0


class Poke(NamedTuple):
    """What one poke on a worker learnt."""

    #: What the source said, if it said anything.
    answer: Answer | None = None
    #: What went wrong at the source or in the user's code. A "failed" answer is a lasting fault too.
    fault: Fault | None = None
    #: The exception behind the fault. Without a fault, it is one that ``silent_fail`` has made a "not yet".
    error: BaseException | None = None
    #: Whether the wait is over, and what the task then returns.
    done: bool = False
    value: Any = None
    seen: Seen | None = None
    words: Words = ()
    #: How far the same check can be trusted while the task is deferred.
    trust: Trust = "counts"
    #: Set if the next poke must run in this process too.
    stay: Stay | None = None
    #: The report of a helper's first poke, which was true just before this one was not.
    disputed: str | None = None

    @property
    def silenced(self) -> str | None:
        """The class of the error that was taken for "not yet"."""
        return type(self.error).__name__ if self.error and not self.fault else None

    @property
    def why_not_yet(self) -> str:
        return "; ".join(self.words)

    @property
    def until(self) -> float:
        """The time before which there is no point in asking again."""
        outcome = self.fault or self.answer
        return (outcome.until if outcome else None) or 0.0

    @property
    def holds_from(self) -> float | None:
        return self.answer.holds_from if self.answer and self.answer.state == "not_yet" else None


class Plan(NamedTuple):
    """
    What a trigger is told besides its condition.

    It is stored, so a new field needs a default. A triggerer after 0.2.0 ignores a field that it lacks.
    """

    poke_interval: float = 60.0
    #: When to wake a worker whatever has happened: the deadline, or sooner.
    recheck_at: float = math.inf
    #: The event is held until then.
    not_before: float = 0.0
    #: With ``exponential_backoff``: when the wait began, and the longest interval.
    backoff_since: float | None = None
    max_wait: float | None = None
    trust: Trust = "counts"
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
    #: With this the trigger seals a final answer.
    effect_key: str | None = None
    #: And with this it encrypts a copy of its event, for a worker that somebody has woken meanwhile.
    last_word_key: str | None = None
    #: As in ``Poke``. If the helper's next poke is false, this one took what was there, and so it counts.
    disputed: str | None = None
    #: The worker's record in the list of waits, and the digests of the answer that it holds.
    status_id: str | None = None
    known_answers: Sequence[str] = ()

    @property
    def checks_once(self) -> bool:
        """A check may have an effect, so it is never shared, cut short or repeated."""
        return self.trust in ("final", "earned")


class Notice(NamedTuple):
    """A line for the task's log."""

    level: Literal["info", "warning", "error"]
    text: str


@dataclass(frozen=True)
class Succeed:
    value: Any


@dataclass(frozen=True)
class Continue:
    """The wait has timed out or been released, and the task succeeds with what this poke says has come."""

    message: str
    poke: Poke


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
    state: State
    plan: Plan
    #: What the list of waits is to show as wrong.
    trouble: Trouble | None


Ending = Succeed | Continue | Skip | Fail
Pause = Sleep | Reschedule | Defer
