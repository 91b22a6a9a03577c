"""One try of a sensor, with the test in the place of Airflow."""

from __future__ import annotations

import asyncio
import contextvars
import copy
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, Literal
from weakref import WeakValueDictionary

from airflow.triggers.base import BaseTrigger

from airflow_deferral_provider._airflow import mapping, sdk, xcoms
from airflow_deferral_provider._airflow.sdk import Logged
from airflow_deferral_provider._airflow.worker import call_execute
from airflow_deferral_provider._checks.environment import Clock, Environment, environment
from airflow_deferral_provider._checks.faults import Reported
from airflow_deferral_provider._checks.poke_request import AGREED_KEY
from airflow_deferral_provider._checks.settings import Settings
from airflow_deferral_provider._contract import status
from airflow_deferral_provider._contract.answer import Fault
from airflow_deferral_provider._helpers.poke import Poker
from airflow_deferral_provider._traces.snapshot import SENSOR, Place, Snapshot
from airflow_deferral_provider._worker.check import InTriggerer
from airflow_deferral_provider._worker.deployment import Deployment, deployment
from airflow_deferral_provider.sources import Answer, Condition, LastingFault, Source
from airflow_deferral_provider.sources.arguments import instant
from airflow_deferral_provider.testing._clock import AnnouncingClock, in_airflows_own_loop
from airflow_deferral_provider.testing._context import TaskInstance, usual_context
from airflow_deferral_provider.testing._guards import no_blocking, stored
from airflow_deferral_provider.testing._new_parse import Caller, newly_parsed
from airflow_deferral_provider.testing._upstream import FakeDag, in_place_of_airflow

State = Literal["new", "deferred", "up_for_reschedule", "success", "skipped", "failed"]


def run_sensor(sensor: Any, *, on_wait: Callable[[], object] | None = None, **options: Any) -> SensorRun:
    """
    Run a sensor to its end.

    :param on_wait: called when the sensor first defers, reschedules or sleeps: make the data arrive.
    :param options: as for ``SensorRun``.
    """
    clock = AnnouncingClock(options.pop("clock", None) or Clock(), on_wait)
    run = SensorRun(sensor, clock=clock, **options).start()
    if run.waiting:
        clock.announce()
    return run.finish()


class SensorRun:
    """
    One try of a sensor, a step at a time. Each run on a worker, and each poke in a helper, gets the sensor
    as a new parse of its DAG file would give it.

    Raises ``AssertionError`` if the trigger blocks its loop, or if anything that Airflow would store does
    not come back from JSON unchanged.

    :param logical_date: of the run. ``ds``, the data interval and their like follow from it. By default it
        is the time at which the try begins.
    :param context: values that templates and callables see besides those, or in their place.
    :param item: for a mapped task, the arguments of one of its instances, such as ``{"region": "eu"}``.
    :param results: what the tasks before it have returned, by task id.
    :param upstream: a ``FakeDag`` for the DAG that an ``ExternalTaskSensor`` waits for, or a list of them.
    :param clock: a ``FakeClock``, with which hours pass at once. By default time is real.
    :param settings: ``[deferral]`` options that replace the configured ones, such as ``{"max_outage": 60}``.
    :param min_deferral: stands in for ``[deferral] min_deferral``, which only a scheduler needs.
    :param max_block: seconds for which a trigger may keep its loop busy.
    """

    def __init__(
        self,
        sensor: Any,
        *,
        logical_date: datetime | str | None = None,
        context: Mapping[str, Any] | None = None,
        item: Mapping[str, Any] | None = None,
        results: Mapping[str, Any] | None = None,
        upstream: FakeDag | Iterable[FakeDag] = (),
        clock: Clock | None = None,
        settings: Mapping[str, float] | None = None,
        min_deferral: float = 0.0,
        max_block: float = 1.0,
    ) -> None:
        self._clock = clock or Clock()
        now = datetime.fromtimestamp(self._clock.time(), UTC)
        self.sensor = mapping.one_instance(sensor, item)
        self.context = dict(context or {})
        self.state: State = "new"
        #: What the task returned, or the exception that skipped or failed it.
        self.value: Any = None
        self.error: BaseException | None = None
        self.worker_runs = 0
        #: What Airflow would say of its triggerers' health.
        self.triggerer_alive = True
        #: The class path and arguments of each trigger, and each event, as stored.
        self.triggers: list[tuple[str, dict[str, Any]]] = []
        self.events: list[Any] = []
        #: What the last run on a worker told the list of waits. It has the keys ``awaited`` and ``deadline``,
        #: and ``answer``, ``error``, ``cause`` and ``cure`` where they apply.
        self.status: dict[str, Any] = {}
        #: The ``TaskDeferred`` or ``AirflowRescheduleException`` with which the task last left its worker.
        self.pause: Any = None
        #: What stands in for the task instance in the context.
        self.ti = TaskInstance(self.sensor, now, -1 if item is None else 0, dict(results or {}))
        date = logical_date or self.context.get("logical_date", now)
        self._logical_date = date and instant("logical_date", date)
        self._item = item
        self._upstream = [upstream] if isinstance(upstream, FakeDag) else list(upstream)
        self._caller = Caller.now()
        self._settings: dict[str, Any] = {"min_deferral": min_deferral, **(settings or {})}
        Settings()._replace(**self._settings)  # refuses an unknown name
        self._max_block = max_block

    @property
    def xcoms(self) -> dict[str, Any]:
        """The task's XComs, by key. Its result is under ``return_value``."""
        return self.ti.xcoms

    @property
    def waiting(self) -> bool:
        return self.state in ("deferred", "up_for_reschedule")

    def start(self) -> SensorRun:
        """Run on a worker from the top: the first run, or a rescheduled one."""
        self.xcoms.clear()
        self.ti.next_method = None
        return self._on_worker(call_execute)

    def trigger(self) -> BaseTrigger:
        """The current trigger, rebuilt from its stored form as a triggerer would."""
        classpath, arguments = self.triggers[-1]
        trigger: BaseTrigger = pkgutil.resolve_name(classpath)(**copy.deepcopy(arguments))
        if trigger.serialize() != (classpath, arguments):
            raise AssertionError(f"{classpath} does not serialize to the arguments that it was built from")
        return trigger

    def run_trigger(self) -> Any:
        """Run the current trigger to its event. Raises ``TimeoutError`` where Airflow would time it out."""

        async def first_event(trigger: Any) -> Any:
            asyncio.get_running_loop().slow_callback_duration = self._max_block
            if type(trigger).__module__.endswith(".triggers.temporal") and hasattr(
                trigger, "moment"
            ):  # Airflow's own timer knows only the real clock
                await asyncio.sleep(self._clock.idle_until(trigger.moment.timestamp()))
                return trigger.moment
            async with asyncio.timeout(self.pause.timeout and self.pause.timeout.total_seconds()):
                async for event in trigger.run():
                    return event.payload
            raise AssertionError("the trigger ended without an event")

        with no_blocking(), in_place_of_airflow(self._upstream):
            event = self._in_its_environment().run(asyncio.run, first_event(self.trigger()), debug=True)
        self.events.append(stored("the event", event))
        return self.events[-1]

    def resume(self, event: Any) -> SensorRun:
        """Run on a worker with a trigger's event."""
        method, arguments = self.pause.method_name, {**(self.pause.kwargs or {}), "event": event}
        self.ti.next_method = method
        return self._on_worker(lambda task, context: task.resume_execution(method, arguments, context))

    def resume_without_event(self, error: str = "Trigger timeout", traceback: str = "") -> SensorRun:
        """Run on a worker as after "Trigger timeout", or after "Trigger failure" with its traceback."""
        given = {"error": error, "traceback": traceback.splitlines(keepends=True)}
        self.ti.next_method = "__fail__"
        return self._on_worker(lambda task, context: task.resume_execution("__fail__", given, context))

    def finish(self) -> SensorRun:
        """Take steps until the task has ended."""
        while self.waiting or self.state == "new":
            if self.state == "deferred":
                try:
                    self.resume(self.run_trigger())
                except TimeoutError:
                    self.resume_without_event()
                continue
            if self.state == "up_for_reschedule":
                self._clock.sleep_until(self.pause.reschedule_date.timestamp())
            self.start()
        return self

    def _in_its_environment(self) -> contextvars.Context:
        """A context in which sensors and triggers use this run's clock and settings."""
        context = contextvars.copy_context()
        context.run(
            environment.set, Environment(self._clock, lambda: Settings.load()._replace(**self._settings))
        )
        context.run(deployment.set, _InThisProcess(self))
        return context

    def _poke_as_a_helper(self, passed_on: dict[str, Any]) -> Answer | Fault:
        (ti := copy.deepcopy(self.ti)).next_method = None
        with self._as_a_task(ti) as (task, context):
            outcome = self._in_its_environment().run(Poker(task, context, passed_on).answer)
        if isinstance(outcome, Answer) and outcome.state == "not_yet":
            xcoms.push(self.ti, AGREED_KEY, {"agreed": True})
        return outcome

    @contextmanager
    def _as_a_task(self, ti: TaskInstance) -> Iterator[tuple[Any, Any]]:
        """The sensor, rendered, and its context, which is the current one inside the block."""
        with newly_parsed(self.sensor, self._caller) as task, in_place_of_airflow(self._upstream):
            context: Any = usual_context(task, ti, self._logical_date) | self.context
            context |= {"ti": ti, "task_instance": ti, "task": task}
            with sdk.set_current_context(context):
                self._in_its_environment().run(mapping.render, task, context, self._item or {}, ti.result_of)
                yield task, context

    def _on_worker(self, run: Callable[[Any, Any], Any]) -> SensorRun:
        self.worker_runs += 1
        self.value = self.error = None
        with self._as_a_task(self.ti) as (task, context), in_airflows_own_loop(self._clock):
            try:
                value = self._in_its_environment().run(run, task, context)
            except sdk.TaskDeferred as deferral:
                classpath, arguments = deferral.trigger.serialize()
                with suppress(LastingFault, NotImplementedError, AttributeError, TypeError):
                    stored("the condition", task.condition())  # in Airflow, workers would poke
                self.triggers.append((classpath, stored("the trigger's arguments", arguments)))
                self.state, self.pause = "deferred", deferral
            except sdk.AirflowRescheduleException as reschedule:
                self.state, self.pause = "up_for_reschedule", reschedule
            except (Exception, sdk.AirflowTaskTimeout) as error:
                self.state = "skipped" if isinstance(error, sdk.AirflowSkipException) else "failed"
                self.error = error
            else:
                self.state, self.value = "success", value
                if value is not None and task.do_xcom_push:
                    self.xcoms["return_value"] = value
        return self


_runs: WeakValueDictionary[str, SensorRun] = WeakValueDictionary()


class _InThisProcess(Deployment):
    def __init__(self, run: SensorRun) -> None:
        self._run = run

    def triggerer_may_be_alive(self) -> bool:
        return self._run.triggerer_alive

    def have_this_run_reported_promptly(self) -> None:
        """No executor is there to report it."""

    def write_status(self, ti: Any, record: status.Status, task: Logged) -> None:
        self._run.status = stored("the status", status.dump(record))

    def delete_xcom(self, ti: Any, key: str) -> None:
        self._run.xcoms.pop(key, None)

    def is_outside_the_wait(self, value: Any) -> bool:
        return self._run._caller.has(value)  # noqa: SLF001

    def places_that_may_move(self, parsed: Snapshot) -> set[Place]:
        """No file is parsed again here, so only templates can. What the test changes elsewhere must hold."""
        return {place for place in parsed.read_by_the_poke if place[0] == SENSOR}

    def ask_for_a_helper(self, context: Any, passed_on: dict[str, Any], timeout: float) -> InTriggerer:
        """A test's patches and breakpoints would not reach a helper process."""
        _runs[key := str(id(self._run))] = self._run
        return InTriggerer(_PokeHere, {"run": key, "passed_on": passed_on}, request_timeout=timeout)


class _PokeHere(Source):
    async def check(self, condition: Condition) -> Answer:
        poke = _runs[condition["run"]]._poke_as_a_helper  # noqa: SLF001
        if isinstance(outcome := await self.in_thread(poke, condition["passed_on"]), Fault):
            raise Reported(outcome)
        return outcome
