from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from airflow.utils.operator_helpers import make_kwargs_callable
from airflow.utils.state import State

from airflow_deferral_provider._airflow import external_task as official
from airflow_deferral_provider._airflow.runs import dag_timezone
from airflow_deferral_provider._airflow.sdk import AirflowSkipException
from airflow_deferral_provider._backends import descriptions
from airflow_deferral_provider._backends.conditions import MAX_RUNS, state_names
from airflow_deferral_provider.sensors import _schedule
from airflow_deferral_provider.sensors._calendar import earlier_by
from airflow_deferral_provider.sensors._context import date_of_run
from airflow_deferral_provider.sensors.base import BaseDeferrableSensor
from airflow_deferral_provider.sources import LastingFault, arguments

if TYPE_CHECKING:
    from airflow_deferral_provider._airflow.sdk import Context
    from airflow_deferral_provider._backends.conditions import ExternalTaskCondition
    from airflow_deferral_provider._contract.records import Rules
    from airflow_deferral_provider.sources import Answer

_NOT_FOUND_ERRORS = {
    "dag": "ExternalDagNotFoundError",
    "file": "ExternalDagDeletedError",
    "task": "ExternalTaskNotFoundError",
    "group": "ExternalTaskGroupNotFoundError",
}


class ExternalTaskSensor(BaseDeferrableSensor):
    """
    Waits for a run of another DAG, or for tasks or a task group in it.

    It returns ``{run_id: state}`` for a DAG, and otherwise ``{run_id: {task_id: state}}``.

    :param external_dag_id: the upstream DAG.
    :param external_task_id: wait for this task, with all of its mapped instances.
    :param external_task_ids: wait for all of these tasks.
    :param external_task_group_id: wait for every task in this group.
    :param allowed_states: succeed once everything is in one of these. By default ``["success"]``.
    :param skipped_states: skip once anything is in one of these.
    :param failed_states: fail once anything is in one of these, or skip if ``soft_fail`` is set.
    :param execution_delta: how much earlier the upstream's logical date is than this run's.
    :param execution_date_fn: given this run's logical date, and any values of the context that it names,
        returns the upstream's logical date or a list of them.
    :param external_schedule: the upstream's cron string, in this DAG's time zone, or its timetable. The
        sensor waits for the latest run at or before this run's logical date, less ``execution_delta``.
    :param external_window: with ``external_schedule``, wait for every run in this span before that date.
    :param check_existence: fail if Airflow can tell that the DAG, task or group does not exist.
    :param poll_interval: an older name for ``poke_interval``.
    """

    template_fields: Sequence[str] = (
        "external_dag_id",
        "external_task_id",
        "external_task_ids",
        "external_task_group_id",
    )
    pinned_fields: Sequence[str] = ("execution_delta", "external_window")
    uncalled_methods = (
        *("get_count", "get_external_task_group_task_ids", "_check_for_existence", "_poke_af3"),
        *("_calculate_count", "_handle_failed_states", "_handle_skipped_states", "_push_external_run_ids"),
        "_serialize_dttm_filter",
    )
    ui_color = official.OfficialSensor.ui_color
    operator_extra_links = (official.ExternalDagLink(),)
    source_class = "airflow_deferral_provider._backends.external_task:ExternalTaskSource"

    def __init__(
        self,
        *,
        external_dag_id: str,
        external_task_id: str | None = None,
        external_task_ids: Collection[str] | None = None,
        external_task_group_id: str | None = None,
        allowed_states: Iterable[str] | None = None,
        skipped_states: Iterable[str] | None = None,
        failed_states: Iterable[str] | None = None,
        execution_delta: timedelta | None = None,
        execution_date_fn: Callable[..., Any] | None = None,
        external_schedule: Any = None,
        external_window: timedelta | None = None,
        check_existence: bool = False,
        poll_interval: float | None = None,
        **kwargs: Any,
    ) -> None:
        if poll_interval is not None:
            kwargs.setdefault("poke_interval", poll_interval)
        super().__init__(**kwargs)
        _at_most_one(
            external_task_id=external_task_id,
            external_task_ids=external_task_ids or None,
            external_task_group_id=external_task_group_id,
        )
        _at_most_one(execution_delta=execution_delta, execution_date_fn=execution_date_fn)
        _at_most_one(external_schedule=external_schedule, execution_date_fn=execution_date_fn)
        self.external_dag_id = external_dag_id
        self.external_task_id = external_task_id
        self.external_task_ids = (
            (external_task_ids or None) if external_task_id is None else [external_task_id]
        )
        self.external_task_group_id = external_task_group_id
        self.allowed_states = _listed(allowed_states) or ["success"]
        self.skipped_states = _listed(skipped_states)
        self.failed_states = _listed(failed_states)
        self.execution_delta = execution_delta
        self.execution_date_fn = execution_date_fn
        self.external_schedule = external_schedule
        self.external_window = external_window
        self.check_existence = check_existence
        #: The awaited logical dates, joined by commas, for listeners.
        self.external_dates_filter: str | None = None
        self._dates: list[datetime] | None = None
        self._relative_to: datetime | None = None
        self._check_states()
        self._check_schedule()

    @property
    def poll_interval(self) -> float:
        return self.poke_interval

    @poll_interval.setter
    def poll_interval(self, seconds: float) -> None:
        self.poke_interval = seconds

    def read_context(self, context: Context, started_at: datetime) -> None:
        dates = {arguments.instant("The upstream's date", date) for date in self._get_dttm_filter(context)}
        if len(dates) > MAX_RUNS:
            raise LastingFault(f"One sensor can wait for at most {MAX_RUNS:,} runs.")
        self._dates = sorted(dates)
        own = (
            self.is_replaced(name, ExternalTaskSensor) for name in ("_get_dttm_filter", "_get_logical_date")
        )
        self.condition_may_change = bool(self.execution_date_fn) or any(own)
        self.external_dates_filter = ",".join(date.isoformat() for date in self._dates)
        picks_dates = self.execution_date_fn or self.external_schedule is not None
        is_by_delta = not picks_dates and not self.is_replaced("_get_dttm_filter", ExternalTaskSensor)
        self._relative_to = self._get_logical_date(context) if is_by_delta else None

    def condition(self) -> ExternalTaskCondition:
        if self._dates is None:
            raise LastingFault("the upstream's dates are not known before read_context has run")
        group = self.external_task_group_id
        condition: ExternalTaskCondition = {
            "dag_id": arguments.text("external_dag_id", self.external_dag_id).strip(),
            "dates": [date.isoformat() for date in self._dates],
            "task_ids": self._task_ids(),
            "group_id": arguments.text("external_task_group_id", group).strip() if group else None,
            "allowed": state_names(self.allowed_states),
            "skipped": state_names(self.skipped_states),
            "failed": state_names(self.failed_states),
            "check_existence": bool(self.check_existence),
            "relative_to": self._relative_to.isoformat() if self._relative_to else None,
        }
        if self._needs_what_has_come:
            condition["so_far"] = True
        return condition

    def result_so_far(self, answer: Answer, context: Context) -> Any:
        return answer.so_far or {}

    def describe(self) -> str:
        return descriptions.upstream(self.condition())

    def answer_judge(self) -> Callable[[Answer, Context], Any]:
        return self._judge

    def _judge(self, answer: Answer, context: Context) -> bool:
        if error := _NOT_FOUND_ERRORS.get(answer.details):
            raise official.official_error(error, f"check_existence is set, and {answer.note}.")
        if official.RUN_IDS_KEY and "ti" in context:
            context["ti"].xcom_push(key=official.RUN_IDS_KEY, value=sorted(answer.value))
        if answer.details == "allowed":
            return True
        message = f"Stopped waiting for {self.describe()}, because of {answer.details}_states: {answer.note}."
        if answer.details == "skipped":
            raise AirflowSkipException(message)
        if self.soft_fail:
            raise AirflowSkipException(f"{message} Skipping because soft_fail is set.")
        what = "Task" if self.external_task_ids else "TaskGroup" if self.external_task_group_id else "Dag"
        raise official.official_error(f"External{what}FailedError", message)

    # These have the official names, because subclasses override them.

    def _get_logical_date(self, context: Context) -> datetime:
        return date_of_run(context)

    def _get_dttm_filter(self, context: Context) -> Sequence[datetime]:
        if self.execution_date_fn:
            dates = self._handle_execution_date_fn(context=context)
            return [] if dates in ([], ()) else arguments.one_or_many("execution_date_fn's result", dates)
        date, delta = self._get_logical_date(context), self.execution_delta or timedelta()
        if self.external_schedule is None:
            return [date - delta]
        moment = earlier_by(delta, date, self)
        timetable = _schedule.timetable_of(self.external_schedule, dag_timezone(self))
        if self.external_window is None:
            return [_schedule.latest_run(timetable, moment)]
        return _schedule.runs_within(timetable, earlier_by(self.external_window, moment, self), moment)

    def _handle_execution_date_fn(self, context: Context) -> Any:
        assert self.execution_date_fn
        values = {
            key: value for key, value in context.items() if key not in ("execution_date", "logical_date")
        }
        return make_kwargs_callable(self.execution_date_fn)(
            self._get_logical_date(context), **values, context=context
        )

    def _deferral_rules(self) -> Rules:
        from airflow_deferral_provider._contract.status import upstream_of

        rules = super()._deferral_rules()
        with suppress(Exception):  # a poke reports a bad argument
            return rules._replace(upstream=upstream_of(self.condition()))
        return rules

    def _task_ids(self) -> list[str]:
        given = (
            arguments.one_or_many("external_task_ids", self.external_task_ids)
            if self.external_task_ids
            else []
        )
        names = [arguments.text("external_task_id", name).strip() for name in given]
        if len(set(names)) < len(names):
            raise arguments.refuse("external_task_ids", names, "must name each task once")
        return names

    def _check_states(self) -> None:
        given = [*self.allowed_states, *self.skipped_states, *self.failed_states]
        if len(set(given)) < len(given):
            message = "A state appears twice among allowed_states, skipped_states and failed_states."
            raise official.official_error("DuplicateStateError", message)
        is_for_tasks = self.external_task_ids or self.external_task_group_id
        known = state_names(State.task_states if is_for_tasks else State.dag_states)
        if unknown := [state for state in state_names(given) if state not in known]:
            whose = "a task" if is_for_tasks else "a DAG run"
            raise ValueError(
                f"{unknown[0]!r} is no state of {whose}. Those are: {', '.join(map(str, known))}."
            )

    def _check_schedule(self) -> None:
        window = self.external_window
        if self.external_schedule is not None:
            _schedule.timetable_of(self.external_schedule, dag_timezone(self))
        elif window is not None:
            raise ValueError("external_window needs external_schedule, which says what runs lie within it.")
        if window is not None and not (isinstance(window, timedelta) and window > timedelta()):
            raise arguments.refuse("external_window", window, "must be a positive timedelta")


def _at_most_one(**given: Any) -> None:
    if len(names := [name for name, value in given.items() if value is not None]) > 1:
        raise ValueError(f"ExternalTaskSensor takes only one of {' and '.join(names)}.")


def _listed(states: Iterable[str] | None) -> list[str]:
    return [states] if isinstance(states, str) else list(states or ())


# Airflow draws an edge in its view of DAG dependencies for each instance of the official class.
official.OfficialSensor.register(ExternalTaskSensor)
