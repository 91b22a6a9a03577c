"""One run on a worker of a task whose job operator has been adopted."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from airflow_deferral_provider._adoption.jobs import quick_jobs, record, rules
from airflow_deferral_provider._adoption.jobs.classes import JobClass
from airflow_deferral_provider._adoption.jobs.record import Record
from airflow_deferral_provider._adoption.jobs.values import Values
from airflow_deferral_provider._airflow import jobs, sdk, sensors
from airflow_deferral_provider._airflow.operators import deferrable_argument
from airflow_deferral_provider._airflow.worker import call_execute
from airflow_deferral_provider._contract import plain
from airflow_deferral_provider._contract.records import Stay
from airflow_deferral_provider._worker.deployment import deployment

_NO_TRIGGERER = Stay("no triggerer has a recent heartbeat", "Start one with `airflow triggerer`.")

Step = Callable[[], Any]


class JobRun:
    """Make it once the templates are rendered, and before Airflow calls any hook."""

    def __init__(self, task: Any, context: Any) -> None:
        job = JobClass.of(type(task))
        assert job is not None
        self.task, self.context, self._job, self._known = task, context, job, job.known
        self.values = Values(task, context)
        ti, running = ((context or {}).get(name) for name in ("ti", "task"))
        #: False for an operator that another task's code has made, and runs.
        self._is_the_task = getattr(ti, "task_id", None) == task.task_id and type(running) is type(task)
        #: None in the first run, and if the task has deferred by itself.
        self.record = record.load(ti) if self._is_the_task and sensors.resume_method(ti) else None
        #: On a resume, what ``super().execute()`` is to return or raise, until it has.
        self._outcome: Step | None = None
        self._has_a_job, self._has_a_second_job = self.record is not None, False
        if self.record:
            self.values.restore(self.record.pins_before_execute)
            sensors.skip_hooks(task)
        elif self._is_the_task:
            jobs.after_the_hooks(task, _note_what_the_hooks_set)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy of the task makes its own."""
        return type(None), ()

    def call(self, official_execute: Step) -> Any:
        """What a call of the official ``execute()`` does."""
        if self._outcome:
            outcome, self._outcome = self._outcome, None
            return outcome()
        if self._has_a_job:  # a resume could not tell a second job's outcome from the first's
            self._has_a_second_job = True
            with jobs.switched(self.task, False, {}):
                return official_execute()
        if not (self._is_the_task and rules.concerns(self.task)):
            return official_execute()
        if stay := self._why_it_stays():
            self.task.log.info("%s", rules.in_words(stay))
            return official_execute()
        self._has_a_job = True
        return self._with_deferral_on(official_execute)

    def resume(self, event: Any) -> Any:
        if self.record is None:
            raise sdk.AirflowFailException(
                f"The XCom {record.XCOM_KEY} has been deleted, so this task cannot go on with its job."
            )
        self._outcome = partial(self._finish, self.record, event)
        if not self.record.repeats_execute:
            return self._outcome()
        try:
            result = call_execute(self.task, self.context)
        except Exception as error:
            if self._outcome is None:
                raise
            self.task.log.warning("execute() has raised %r when it was repeated.", error)
        else:
            if self._outcome is None:
                return result
        result = self._outcome()  # the job's own failure and clean-up must not be lost
        if self._job.goes_on_after_the_call:
            raise sdk.AirflowFailException(
                "The job has succeeded, but on the resume execute() did not get back to super().execute(), "
                "so the code after that call has not run. Make its first part safe to repeat, or do not "
                "adopt it."
            )
        return result

    def stop_the_job(self, official_on_kill: Step) -> None:
        if self.record and not self._has_a_second_job:
            self.values.restore(self.record.pins_at_the_deferral)
            # The operator's own may need objects that only the first process had.
            if jobs.has_on_kill(type(trigger := self.record.trigger())):
                jobs.kill(trigger)
                return
        official_on_kill()

    def _why_it_stays(self) -> Stay | None:
        if stay := rules.why_it_stays(self.task, self._job) or self._pin_its_values():
            return stay
        may_defer = deferrable_argument(self.task) or deployment.get().triggerer_may_be_alive()
        return None if may_defer else _NO_TRIGGERER

    def _pin_its_values(self) -> Stay | None:
        return self.values.pin_before_the_job_starts(self._job.goes_on_after_the_call)

    def _with_deferral_on(self, step: Step) -> Any:
        """Runs official code. This worker sees to a job that ends at once, or whose task cannot leave."""
        while True:
            try:
                with jobs.switched(self.task, True, self._known.when_deferring):
                    return step()
            except sdk.TaskDeferred as raised:
                deferral = raised
            except Exception as error:
                if asked := jobs.deferral_asked_of_the_runner(error):
                    # Code after the call has never run in this case, and the wait has no time limit.
                    self._save(self._record_of(asked)[0]._replace(repeats_execute=False, deadline=None))
                raise
            finally:
                vars(self.task).update({a: getattr(self.task, b) for a, b in self._known.aliases.items()})
            kept, obstacle = self._record_of(deferral)
            if obstacle:
                self.task.log.info("This task waits for its job in its slot, because %s.", obstacle)
                event = jobs.first_event(deferral.trigger)
            else:
                event = quick_jobs.early_event(kept.trigger)
                if event is None or _status_of(event) == "error":  # which may be this worker's own
                    self._save(kept)
                    raise self._deferral_with(kept, deferral)
            step = partial(getattr(self.task, deferral.method_name), self.context, **(deferral.kwargs or {}))
            step = partial(step, event=event)

    def _record_of(self, deferral: Any) -> tuple[Record, str | None]:
        """With the reason for which no other process could go on from it, if there is one."""
        vars(deferral.trigger).update(dict.fromkeys(self._known.copied_secrets))
        path, arguments = deferral.trigger.serialize()
        pinned, lost = self.values.pin_at_the_deferral()
        limit, earlier = self.task.execution_timeout, self.record
        kept = Record(
            deadline=self.values.execute_began_at + limit.total_seconds() if limit else None,
            trigger_path=path,
            trigger_arguments=plain.encode(arguments),
            method=deferral.method_name,
            method_arguments=plain.encode(deferral.kwargs or {}),
            repeats_execute=bool(self._job.executes),
            pins_before_execute=self.values.before_execute,
            pins_at_the_deferral=pinned,
        )
        if earlier:  # the official code has deferred again
            kept = kept._replace(
                deadline=earlier.deadline,
                pins_before_execute=earlier.pins_before_execute,
                pins_at_the_deferral=earlier.pins_at_the_deferral,
            )
        if name := kept.unstorable_argument:
            return kept, f"its trigger's argument {name} holds a secret or an object, which is not stored"
        set_again = {*sensors.attributes_set_by(getattr(type(self.task), kept.method)), *self._known.aliases}
        if used := [name for name in lost if self._job.mentions(name) and name not in set_again]:
            return kept, f"its class uses self.{used[0]}, which only this process has"
        return kept, None

    def _save(self, kept: Record) -> None:
        record.save(self.context["ti"], kept)
        deployment.get().have_this_run_reported_promptly()

    def _deferral_with(self, kept: Record, deferral: Any) -> BaseException:
        timeout = deferral.timeout
        if kept.deadline:  # Airflow 3 does not apply execution_timeout to a deferred task
            left = timedelta(seconds=max(kept.deadline - time.time(), 1))
            timeout = min(timeout or left, left)
        if not kept.repeats_execute:  # so it ends even if this package is uninstalled meanwhile
            method, arguments = deferral.method_name, deferral.kwargs
        else:
            method, arguments = record.RESUME_METHOD, None
        return sdk.TaskDeferred(
            trigger=deferral.trigger, method_name=method, kwargs=arguments, timeout=timeout
        )

    def _finish(self, kept: Record, event: Any) -> Any:
        self.values.restore(kept.pins_at_the_deferral)
        if _status_of(event) in ("airflow", "error") and not _has_timed_out(kept, event):
            event = self._watch_on_this_worker(kept, event)
        if _has_timed_out(kept, event):
            raise sdk.AirflowTaskTimeout("The job has not ended in time.")  # Airflow then calls on_kill()
        method = partial(getattr(self.task, kept.method), self.context, **plain.decode(kept.method_arguments))
        return self._with_deferral_on(partial(method, event=event))

    def _watch_on_this_worker(self, kept: Record, said: dict[str, Any]) -> Any:
        """The fault may be the triggerer's own. If it is the job's, this meets it again at once."""
        fault = str(said.get("traceback") or said.get("message") or said.get("error")).strip()
        last_line = fault.rpartition("\n")[2]
        if "max attempts" in last_line and "credentials" not in last_line:  # it has had all its time
            raise sdk.AirflowException(last_line)
        self.task.log.warning("The trigger has met an error, so this worker looks at the job: %s", last_line)
        return jobs.first_event(kept.trigger(), kept.deadline)


def _note_what_the_hooks_set(context: Any) -> None:
    context["task"].deferral_run(context).values.note_what_the_hooks_set()


def _status_of(event: Any) -> Any:
    """Official triggers say "error" or "timeout". A trigger's crash or Airflow's own timeout is "airflow"."""
    return event.get("status") if isinstance(event, dict) else None


def _has_timed_out(kept: Record, event: Any) -> bool:
    if _status_of(event) == "airflow":
        return "timeout" in str(event["error"]).lower()
    return _status_of(event) == "timeout" and kept.deadline is not None and time.time() >= kept.deadline
