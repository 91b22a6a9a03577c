"""The class that makes a job operator use its official trigger."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider._worker.sensor import failure_as_event

if TYPE_CHECKING:
    from airflow_deferral_provider._adoption.jobs.run import JobRun
    from airflow_deferral_provider._airflow.sdk import BaseOperator as _Operator
else:
    _Operator = object


class AdoptedJob(_Operator):
    """
    Goes between a task's own classes and the official operator, so that ``super().execute()`` gets here.

    On a resume the task's own ``execute()`` runs from the top, and that call gives the job's outcome.
    """

    #: False if the policy has put this class here.
    _is_wrapped_by_hand = True
    __run: JobRun | None = None

    def _do_render_template_fields(
        self, parent: Any, template_fields: Any, context: Any, *args: Any, **kwargs: Any
    ) -> None:
        """Mapped or not, a task gets here in each run before Airflow calls any of its hooks."""
        super()._do_render_template_fields(parent, template_fields, context, *args, **kwargs)
        if parent is self:
            self.deferral_run(context)

    def deferral_run(self, context: Any) -> JobRun:
        from airflow_deferral_provider._adoption.jobs.run import JobRun

        if self.__run is None or self.__run.task is not self:  # and not a copy's
            self.__run = JobRun(self, context)
        self.__run.context = context  # the listener has only a copy
        return self.__run

    def execute(self, context: Any, *args: Any, **kwargs: Any) -> Any:
        return self.deferral_run(context).call(partial(super().execute, context, *args, **kwargs))

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Any) -> Any:
        run, given = self.deferral_run(context), next_kwargs or {}
        if run.record is None:  # it has deferred by itself
            return super().resume_execution(next_method, next_kwargs, context)
        return run.resume(failure_as_event(given) if next_method == "__fail__" else given.get("event"))

    def _deferral_resume_job(self, context: Any, event: Any = None) -> Any:
        return self.deferral_run(context).resume(event)

    def on_kill(self) -> None:
        if self.__run is None:
            super().on_kill()
        else:
            self.__run.stop_the_job(super().on_kill)
