from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider._airflow.sdk import BaseSensorOperator, PokeReturnValue, conf
from airflow_deferral_provider._worker.limits import Callbacks, ClockTime
from airflow_deferral_provider._worker.sensor import ManagedSensor, failure_as_event
from airflow_deferral_provider.sources import Answer, LastingFault, arguments

if TYPE_CHECKING:
    from airflow_deferral_provider._airflow.sdk import Context
    from airflow_deferral_provider._contract.records import Poke, Rules
    from airflow_deferral_provider._worker.check import Try
    from airflow_deferral_provider._worker.source_check import SourceCheck
    from airflow_deferral_provider.sources import Condition, Source


class BaseDeferrableSensor(ManagedSensor, BaseSensorOperator):
    """
    Waits for ``condition`` to hold at ``source_class``, in poke, reschedule or deferred mode.

    :param deferrable: wait in the triggerer, whatever ``mode`` says. By default
        ``[operators] default_deferrable`` decides.
    :param request_timeout: seconds that one request or query may take. By default
        ``[deferral] request_timeout`` decides.
    :param timeout_at: an instant at which the wait times out, if ``timeout`` has not passed by then. A time
        of day means the first such time, in the DAG's zone, from when the run was due.
    :param continue_on_timeout: at a timeout, succeed with what has come, and push the XCom ``timed_out``.
    :param late_at: an instant or a time of day at which the wait is late, as with ``late_after``.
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
    #: These are mangled, since a subclass of the official sensor may have attributes of the plain names.
    __request_timeout: float | None = None
    #: The one that a subclass's call of ``super().poke()`` belongs to.
    __try: Try | None = None
    #: Gives the result of a wait that has ended before a subclass's ``execute_complete`` is called.
    __result: Callable[[], Any] | None = None

    def __init__(
        self,
        *,
        deferrable: bool | None = None,
        request_timeout: float | timedelta | None = None,
        timeout_at: ClockTime = None,
        continue_on_timeout: bool = False,
        late_at: ClockTime = None,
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
            self.request_timeout = self.__request_timeout = arguments.seconds(
                "request_timeout", request_timeout
            )
        self._set_limits(
            timeout_at=timeout_at,
            continue_on_timeout=continue_on_timeout,
            late_at=late_at,
            late_after=late_after,
            on_late_callback=on_late_callback,
        )
        if late_after is not None or late_at is not None:
            self._refuse_reschedule_mode("that it has been late, which late_after and late_at need")
        if self._has_a_job and continue_on_timeout:
            raise ValueError(
                "continue_on_timeout cannot be used with a job, which is cancelled at its timeout."
            )
        if self._has_a_job:
            self._refuse_reschedule_mode("a job's id")

    # What a sensor overrides. Only the first is needed.

    def condition(self) -> Mapping[str, Any]:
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

    def result_so_far(self, answer: Answer, context: Context) -> Any:
        """With ``continue_on_timeout``, or at a release: what the task returns, given the last answer."""
        return answer.so_far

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
        from airflow_deferral_provider._checks import blocking

        return blocking.send(self.source_class, request, self.__request_timeout)

    def without_secrets(self, value: Any) -> Any:
        """An argument as ``describe()`` may show it, which is stored too."""
        from airflow_deferral_provider._checks.secrets import without_secrets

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

    # What Airflow calls.

    def poke(self, context: Context, session: Any = None) -> bool | PokeReturnValue:
        """:param session: not used. Subclasses that were written for Airflow 2 pass one on."""
        return self._source_check().poke_for_a_caller(self._current_try(context), context)  # type: ignore[no-any-return]

    def execute(self, context: Context) -> Any:
        from airflow_deferral_provider._adoption import classifier

        mode, obstacle, *_ = classifier.of_ours(self)
        if self.deferrable and obstacle == classifier.OVERRIDES_EXECUTE:
            self.log.warning(
                "%s overrides execute, whose remainder a deferral would skip, so it waits in %s mode. "
                "Override execute_complete too, which is where a deferred task goes on.",
                type(self).__name__,
                mode,
            )
        elif self.deferrable and obstacle:
            self.log.info("This sensor waits in poke mode, because %s.", obstacle)
        return self._on_success(self._deferral_run(context).begin())

    def execute_complete(self, context: Context, event: Any = None) -> Any:
        """Carry on after a deferral."""
        return (
            self.__result() if self.__result else self._on_success(self._deferral_run(context).resume(event))
        )

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        # Airflow's version would fail the task when a trigger crashes or none runs, and under soft_fail
        # would turn every error into a skip.
        given = next_kwargs or {}
        if next_method == "__fail__":
            next_method, given = "execute_complete", {"event": failure_as_event(given)}
        if next_method == "execute_complete" and self._takes_any_event_for_the_end:
            result = BaseDeferrableSensor.execute_complete(self, context, given.get("event"))
            self.__result = lambda: result
        return getattr(self, next_method)(context, **given)

    def on_kill(self) -> None:
        from airflow_deferral_provider._airflow.worker import current_context
        from airflow_deferral_provider._worker.run import WorkerRun

        if self._has_a_job:
            context = current_context()
            WorkerRun(self._current_try(context), self._deferral_own_code(context)).kill()

    @property
    def _asks_to_defer(self) -> bool:
        return self.deferrable

    @property
    def _needs_what_has_come(self) -> bool:
        return self.continue_on_timeout or bool(self.__try and self.__try.is_released)

    def _on_success(self, result: Any) -> Any:
        return result

    @property
    def _has_a_job(self) -> bool:
        return self.is_replaced("before_waiting", BaseDeferrableSensor)

    @property
    def _takes_any_event_for_the_end(self) -> bool:
        """An ``execute_complete`` that does not call ours was written for a trigger that fires only then."""
        code = getattr(self.execute_complete, "__code__", None)
        calls_ours = "execute_complete" in getattr(code, "co_names", ())
        return self.is_replaced("execute_complete", BaseDeferrableSensor) and not calls_ours

    def _refuse_reschedule_mode(self, what: str) -> None:
        if self.reschedule and not self.deferrable:
            raise ValueError(
                f"In reschedule mode a task cannot remember {what}. Use deferrable=True or poke mode."
            )

    # What a worker's run gets. The imports are late, because parsing a DAG needs none of them.

    def _current_try(self, context: Context) -> Try:
        """A user's test may be the caller, before any run or on a copy of the sensor."""
        return self.__try if self.__try and self.__try.check.task is self else self._deferral_try(context)

    def _deferral_try(self, context: Context) -> Try:
        from airflow_deferral_provider._status.words import description_of
        from airflow_deferral_provider._worker.check import Check, Try
        from airflow_deferral_provider._worker.job import Job
        from airflow_deferral_provider._worker.job_record import JobRecord
        from airflow_deferral_provider._worker.source_check import poke_of_a_subclass

        source, has_own_poke = self._source_check(), self.is_replaced("poke", BaseDeferrableSensor)
        job = Job(
            self,
            source.source,
            submit=partial(self.before_waiting, context),
            announce=partial(self.announce_job, context),
            cancel_request=self.cancel_request,
            send_once=self.send_once,
            record=JobRecord(context),
        )
        check = Check(
            self,
            rules=self._deferral_rules,
            describe=lambda: description_of(self.describe) or self.task_id,
            poke=partial(poke_of_a_subclass, self.poke) if has_own_poke else source.poke,
            has_effect=source.has_effect,
            read_context=self.read_context,
            pinned=(*self.template_fields, *self.pinned_fields),
            job=job if self._has_a_job else None,
            request_timeout=self.__request_timeout,
            on_late=self._late_callbacks,
            clock_times=self._clock_times,
            result_so_far=partial(self._result_after, has_own_poke, context),
        )
        self.__try = Try(check, context)
        return self.__try

    def _result_after(self, has_own_poke: bool, context: Context, last: Poke) -> Any:
        if not has_own_poke:
            return self.result_so_far(last.answer or Answer.not_yet(), context)
        # It might have turned down what the source has.
        return self.result_so_far(Answer.not_yet(), context) if last.value is None else last.value

    def _source_check(self) -> SourceCheck:
        from airflow_deferral_provider._worker.source_check import SourceCheck

        return SourceCheck(
            source=lambda: self.source_class,
            condition=self._condition_if_nothing_is_ignored,
            own_hook=self.own_hook,
            judge=self.answer_judge,
            optional_conn_id=lambda: self.optional_conn_id,
        )

    def _condition_if_nothing_is_ignored(self) -> Condition:
        try:
            inspect.signature(self.condition).bind()
        except (TypeError, ValueError):
            raise LastingFault(
                f"{type(self).__name__} has an attribute of its own named 'condition', which hides the "
                "method that says what the sensor waits for. Rename that attribute."
            ) from None
        for name in ("_get_next_poke_interval", *self.uncalled_methods):
            if inspect.getattr_static(self, name, None) is not getattr(BaseSensorOperator, name, None):
                raise LastingFault(
                    f"{type(self).__name__} overrides {name} of the official sensor, which this one would "
                    "never call. Move that logic into poke(), or into an argument."
                )
        return dict(self.condition())

    def _deferral_rules(self) -> Rules:
        from airflow_deferral_provider._adoption import classifier

        mode = classifier.of_ours(self).mode
        return self._common_rules(
            mode=mode,
            stay=None if mode == "deferred" else classifier.why_it_was_left(self),
            execution_timeout=self.execution_timeout.total_seconds() if self.execution_timeout else None,
            silent_fail=self.silent_fail,
            never_fail=self.never_fail,
            quiet_period=self._quiet_period,
            condition_may_change=self.condition_may_change,
        )
