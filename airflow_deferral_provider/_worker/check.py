"""The one value that a sensor gives to a worker's run. Nothing else tells the kinds of sensor apart."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._checks.environment import environment
from airflow_deferral_provider._checks.settings import Settings, default_late_callback
from airflow_deferral_provider._contract import worker
from airflow_deferral_provider._contract.records import Poke, Rules, Trouble, TryState, Upstream
from airflow_deferral_provider._worker import pinning
from airflow_deferral_provider._worker.job import Job
from airflow_deferral_provider.sources import Condition, Source


class InTriggerer(NamedTuple):
    """While the task is deferred, the triggerer asks a source."""

    source: type[Source] | str | None
    condition: Condition
    #: Of the connection that the worker has used. An answer from any other does not count.
    connection_digest: str | None = None
    request_timeout: float | None = None


class InHelper(NamedTuple):
    """While the task is deferred, a helper process runs the same ``Check.poke`` as a worker does."""


class StandIn(NamedTuple):
    """A source of ours that can watch for a sensor that is not ours, so that no helper need poke."""

    source: str
    condition: Condition
    awaited: str
    optional_conn_id: str | None = None
    #: What the trigger finds ends the wait, though it may be gone before a worker could poke.
    may_come_and_go: bool = False
    #: These are as in ``Rules``.
    judge_is_pure: bool = True
    condition_may_change: bool = False
    upstream: Upstream | None = None


class Result(NamedTuple):
    """Of one poke."""

    #: What was learnt, and how far the same check can be trusted while the task is deferred.
    poke: Poke
    #: Where the check may run while the task is deferred, or why it may run only on workers.
    meanwhile: InTriggerer | InHelper | Trouble


class Check(NamedTuple):
    """Most of these are functions, because a poke may change the sensor's attributes."""

    task: sdk.BaseSensorOperator
    rules: Callable[[], Rules]
    #: What is awaited. It is asked only once the sensor has its pinned values and its context.
    describe: Callable[[], str]
    #: What a worker runs. It raises only where a user's code has said how the task is to end.
    poke: Callable[[Try], Result]
    #: Whether a poke may change something, so that what it has found cannot be read again.
    has_effect: Callable[[], bool]
    #: The sensor's method at which a deferred task goes on.
    resume_at: str = "execute_complete"
    #: Is told the context and when the try began.
    read_context: Callable[[Any, datetime], None] = lambda context, started_at: None
    #: The attributes that keep their first values for the whole try.
    pinned: Sequence[str] = ()
    job: Job | None = None
    request_timeout: float | None = None
    #: None leaves it to ``[deferral] on_late_callback``.
    on_late: Sequence[Callable[..., Any]] | None = None
    #: Given the context, the instants that ``timeout_at`` and ``late_at`` come to.
    clock_times: Callable[[Any], dict[str, float]] = lambda context: {}
    #: With ``continue_on_timeout``, or at a release: the task's result, given its last poke.
    result_so_far: Callable[[Poke], Any] = lambda poke: poke.value
    #: Whether a poke that runs a program may do so on any machine.
    may_run_programs: bool = True
    #: None if the sensor's class has none. Raises a ``LastingFault`` if its arguments have none.
    stand_in: Callable[[], StandIn | None] = lambda: None


class Try:
    """A try of a task, as one run on a worker or one poke in a helper has it."""

    def __init__(self, check: Check, context: Any) -> None:
        self.check = check
        self.context = context
        self.ti = (context or {}).get("ti")
        self.environment = environment.get()
        self.rules = check.rules()
        #: A user's test may call poke() without starting a try.
        self.state = TryState(self.now(), deadline=math.inf)
        #: What the source last said. A subclass's poke() calls ours, and passes on only a truth value.
        self.last_poke = Poke()
        #: The next poke is the last, and is to say what has come.
        self.is_released = False

    def now(self) -> float:
        return self.environment.clock.time()

    def start(self, started_at: float) -> None:
        arguments = pinning.pin({name: getattr(self.check.task, name) for name in self.check.pinned})
        state = worker.start(self.rules, started_at, **self.check.clock_times(self.context))
        self.go_on_from(state._replace(arguments=arguments))

    def go_on_from(self, state: TryState) -> None:
        """Also gives the sensor's attributes the values that the state has for them."""
        pinning.restore(self.check.task, state.arguments)
        self.state = state
        if self.check.job and state.started_work:
            self.check.job.stage = "running"
        with suppress(Exception):  # only for the description: a poke meets the error again
            self.read_context(self.context)
        self.refresh_rules()

    def read_context(self, context: Any) -> None:
        self.check.read_context(context, datetime.fromtimestamp(self.state.started_at, UTC))

    def refresh_rules(self) -> None:
        settings = self.environment.load_settings()
        self.rules = self.check.rules()._replace(
            awaited=self.check.describe(),
            min_deferral=settings.min_deferral,
            max_outage=settings.max_outage,
            recheck_interval=settings.recheck_interval,
        )
        if self.state.late_at is None and self.rules.late_after is None:
            self.rules = self._with_the_default_lateness(settings)

    def _with_the_default_lateness(self, settings: Settings) -> Rules:
        """It starts a worker only for a callback, and reschedule mode could not remember its call."""
        if not settings.late_after or self.rules.waits_for_a_time:
            return self.rules
        has_callbacks = bool(default_late_callback() if self.check.on_late is None else self.check.on_late)
        announces = has_callbacks and self.rules.mode != "reschedule"
        return self.rules._replace(late_after=settings.late_after, announces_lateness=announces)


def with_result(poke: Poke, returned: Any) -> Poke:
    """``returned`` is what a sensor's ``poke()`` or its judge has returned."""
    value = returned.xcom_value if isinstance(returned, sdk.PokeReturnValue) else None
    return poke._replace(done=bool(returned), value=value, fault=None, error=None)
