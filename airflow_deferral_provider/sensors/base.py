from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider._airflow.sdk import BaseSensorOperator, PokeReturnValue, conf
from airflow_deferral_provider.sensors._deferring import defer_or_return, failure_as_event
from airflow_deferral_provider.sensors._lateness import Callbacks, Lateness
from airflow_deferral_provider.sources import LastingFault, arguments

if TYPE_CHECKING:
    from airflow_deferral_provider._airflow.sdk import Context
    from airflow_deferral_provider._contract.records import Rules
    from airflow_deferral_provider._runtime.worker import WorkerRun
    from airflow_deferral_provider.sources import Answer, Condition, Source


class BaseDeferrableSensor(Lateness, BaseSensorOperator):
    """
    Waits for ``condition`` to hold at ``source_class``, in poke, reschedule or deferred mode.

    :param deferrable: wait in the triggerer, whatever ``mode`` says. By default
        ``[operators] default_deferrable`` decides.
    :param request_timeout: seconds that one request or query may take. By default
        ``[deferral] request_timeout`` decides.
    :param late_after: for how long the wait may last before it counts as late. It goes on all the same.
    :param on_late_callback: a function or a notifier, or a list of them, to call once when it turns late.
    """

    #: Checks the condition, on workers and in the triggerer. As ``"module:Class"`` it is loaded late.
    source_class: type[Source] | str | None = None
    #: A connection that need not exist.
    optional_conn_id: str | None = None
    #: Set it if ``condition()`` may give another condition later in the try. A worker then looks more often.
    condition_may_change = False
    #: Like the template fields, these attributes keep their first values for the whole try.
    pinned_fields: Sequence[str] = ()
    #: Methods of the official sensor that this one never calls. A subclass that has one is refused.
    uncalled_methods: Sequence[str] = ()

    _quiet_period = 0.0
    #: Set by ``deferrable()``.
    _defers_by_default = False
    #: A subclass from before there was such an argument may have a request_timeout of its own.
    _has_request_timeout = False
    _worker_run: WorkerRun | None = None
    #: In a list, the result of a wait that has ended before a subclass's ``execute_complete`` is called.
    _deferral_result: list[Any] | None = None

    def __init__(
        self,
        *,
        deferrable: bool | None = None,
        request_timeout: float | timedelta | None = None,
        late_after: float | timedelta | None = None,
        on_late_callback: Callbacks = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if deferrable is None:
            deferrable = self._defers_by_default or conf.getboolean(
                "operators", "default_deferrable", fallback=False
            )
        self.deferrable = deferrable
        if request_timeout is not None:
            self.request_timeout = arguments.seconds("request_timeout", request_timeout)
            self._has_request_timeout = True
        self._set_lateness(late_after, on_late_callback)
        if late_after is not None:
            self._refuse_reschedule_mode("that it has been late, which late_after needs")
        if self._starts_work:
            self._refuse_reschedule_mode("a job's id")

    # What a sensor overrides. Only the first is needed.

    def condition(self) -> Condition:
        """What to wait for: plain JSON from the rendered arguments, with a ``"conn_id"`` if it needs one."""
        raise NotImplementedError(f"{type(self).__name__} must override condition()")

    def describe(self) -> str:
        """What is awaited, for logs and errors: "Waiting for ..."."""
        return json.dumps(self.without_secrets(self.condition()), ensure_ascii=False)

    def read_context(self, context: Context, started_at: datetime) -> None:
        """
        Take what the condition needs from the task's context. It is called on a worker, before each poke.

        :param started_at: when the try began, which stays the same on every resume.
        """

    def answer_judge(self) -> Callable[[Answer, Context], Any] | None:
        """
        A function that says whether what was found will do, as a truth value or a ``PokeReturnValue``.

        It runs on a worker, on an answer that the worker has read itself.
        """
        return None

    def own_hook(self) -> Any:
        """A hook that the source must use in place of its own. While deferred, a helper process pokes."""
        return None

    def before_waiting(self, context: Context) -> Mapping[str, Any] | None:
        """
        Start a job, once for the try. What this returns becomes attributes, on this run and on every resume.
        They are kept in an XCom, so they must hold no secret.

        After a ``PassingFault`` it is called again. Raise ``AirflowFailException`` if the job may have
        started, since any other error lets Airflow retry the task.
        """
        return None

    def announce_job(self, context: Context) -> None:
        """Called once those attributes are set, also where a retry has taken up an earlier try's job."""

    def cancel_request(self) -> Condition | None:
        """What the source must send to stop that job, when the task gives up or is cleared or marked."""
        return None

    # What it may call.

    def send_once(self, request: Condition) -> Answer:
        """Have the source send a request that has an effect. An error means that nothing was sent."""
        from airflow_deferral_provider._runtime import one_off

        connection = one_off.look_up(request.get("conn_id"))
        runner = one_off.runner_for(
            self.source_class, connection, request, self._contract_rules().request_timeout
        )
        return one_off.run(runner.send_once(request))

    def without_secrets(self, value: Any) -> Any:
        """An argument as ``describe()`` may show it, which is stored too."""
        from airflow_deferral_provider._runtime.secrets import without_secrets

        return without_secrets(value)

    def is_replaced(self, name: str, owner: type) -> bool:
        """Whether a subclass, a test's patch or this instance has replaced what ``owner`` defines."""
        found = inspect.getattr_static(self, name)
        function = getattr(found, "fget", None) or getattr(found, "func", found)
        # By its code, as a wrapper takes on the name of what it wraps.
        origin = getattr(getattr(function, "__code__", None), "co_qualname", None)
        return (origin, getattr(function, "__module__", None)) != (
            f"{owner.__qualname__}.{name}",
            owner.__module__,
        )

    def refuse_ignored_overrides(self) -> None:
        for name in ("_get_next_poke_interval", *self.uncalled_methods):
            if inspect.getattr_static(self, name, None) is not getattr(BaseSensorOperator, name, None):
                raise LastingFault(
                    f"{type(self).__name__} overrides {name} of the official sensor, which this one would "
                    "never call. Move that logic into poke(), or into an argument."
                )

    # What Airflow calls.

    def poke(self, context: Context, session: Any = None) -> bool | PokeReturnValue:
        """:param session: not used. Subclasses that were written for Airflow 2 pass one on."""
        if self._worker_run is None or self._worker_run.sensor is not self:  # a user's test is the caller
            return self._deferral_run(context).poke(context)  # type: ignore[no-any-return]
        return self._worker_run.poke(context)  # type: ignore[no-any-return]

    def execute(self, context: Context) -> Any:
        if self.deferrable and self._deferral_would_skip_code:
            self.log.warning(
                "%s overrides execute, whose remainder a deferral would skip, so it waits in %s mode. "
                "Override execute_complete too, which is where a deferred task goes on.",
                type(self).__name__,
                self._waiting_mode,
            )
        elif self.deferrable and (reason := self._why_it_cannot_defer):
            self.log.info("This sensor waits in poke mode, because %s.", reason)
        return self._defer_or_return(self._deferral_run(context).begin)

    def execute_complete(self, context: Context, event: Any = None) -> Any:
        """Carry on after a deferral."""
        if self._deferral_result:
            return self._deferral_result[0]
        return self._defer_or_return(partial(self._deferral_run(context).resume, event))

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        # Airflow's version would fail the task when a trigger crashes or none runs, and under soft_fail
        # would turn every error into a skip.
        given = next_kwargs or {}
        if next_method == "__fail__":
            next_method, given = "execute_complete", {"event": failure_as_event(given)}
        method = getattr(self, next_method)
        if next_method == "execute_complete" and self._takes_any_event_for_the_end:
            resume = partial(self._deferral_run(context).resume, given.get("event"))
            self._deferral_result = [self._defer_or_return(resume)]
        return method(context, **given)

    def on_kill(self) -> None:
        from airflow_deferral_provider._airflow.worker import current_context

        if self._starts_work:
            (self._worker_run or self._deferral_run(current_context())).kill()

    def _defer_or_return(self, run: Callable[[], Any]) -> Any:
        return defer_or_return(self, run, "execute_complete")

    @property
    def _starts_work(self) -> bool:
        return self.is_replaced("before_waiting", BaseDeferrableSensor)

    @property
    def _has_own_poke(self) -> bool:
        return self.is_replaced("poke", BaseDeferrableSensor)

    @property
    def _deferral_would_skip_code(self) -> bool:
        own, base = type(self), BaseDeferrableSensor
        return own.execute is not base.execute and own.execute_complete is base.execute_complete

    @property
    def _takes_any_event_for_the_end(self) -> bool:
        """An ``execute_complete`` that does not call ours was written for a trigger that fires only then."""
        code = getattr(self.execute_complete, "__code__", None)
        calls_ours = "execute_complete" in getattr(code, "co_names", ())
        return self.is_replaced("execute_complete", BaseDeferrableSensor) and not calls_ours

    @property
    def _why_it_cannot_defer(self) -> str | None:
        if isinstance(inspect.getattr_static(type(self), "mode", None), property):
            return "it is marked @poke_mode_only"
        return "it overrides execute but not execute_complete" if self._deferral_would_skip_code else None

    @property
    def _waiting_mode(self) -> Any:
        if self.deferrable and not self._why_it_cannot_defer:
            return "deferred"
        needs_memory = self._starts_work or self._quiet_period or self.late_after
        return "reschedule" if self.reschedule and not needs_memory else "poke"

    def _refuse_reschedule_mode(self, what: str) -> None:
        if self.reschedule and not self.deferrable:
            raise ValueError(
                f"In reschedule mode a task cannot remember {what}. Use deferrable=True or poke mode."
            )

    def _contract_rules(self) -> Rules:
        from airflow_deferral_provider._contract.records import Rules

        return Rules(
            mode=self._waiting_mode,
            timeout=self.timeout,
            poke_interval=self.poke_interval,
            exponential_backoff=self.exponential_backoff,
            max_wait=self.max_wait.total_seconds() if self.max_wait else None,
            execution_timeout=self.execution_timeout.total_seconds() if self.execution_timeout else None,
            soft_fail=self.soft_fail,
            silent_fail=self.silent_fail,
            never_fail=self.never_fail,
            quiet_period=self._quiet_period,
            late_after=self._late_seconds,
            condition_may_change=self.condition_may_change,
            request_timeout=self.request_timeout if self._has_request_timeout else None,
        )

    def _deferral_run(self, context: Context) -> WorkerRun:
        """A new run, which a subclass's call of ``super().poke()`` then belongs to."""
        from airflow_deferral_provider._runtime.worker import WorkerRun

        self._worker_run = WorkerRun(
            self, self._contract_rules, context, starts_work=self._starts_work, own_poke=self._has_own_poke
        )
        return self._worker_run
