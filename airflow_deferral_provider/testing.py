"""Drives a sensor through poke, deferral, serialization, trigger and resume, with no scheduler."""

from __future__ import annotations

import asyncio
import contextvars
import copy
import logging
import pkgutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, Literal
from weakref import WeakValueDictionary

from airflow.triggers.base import BaseTrigger

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._airflow.worker import call_execute
from airflow_deferral_provider._contract import status
from airflow_deferral_provider._contract.plain import is_plain
from airflow_deferral_provider._runtime.hint import answer_or_raise, hint
from airflow_deferral_provider._runtime.settings import Settings
from airflow_deferral_provider._runtime.surroundings import Clock, Surroundings, surroundings
from airflow_deferral_provider.sources import Answer, Condition, LastingFault, Source

__all__ = ["FakeClock", "SensorRun", "run_sensor"]

State = Literal["new", "deferred", "up_for_reschedule", "success", "skipped", "failed"]


class FakeClock(Clock):
    """
    A clock that stands still, and jumps over whatever a sensor or its trigger would sleep through.

    :param now: the time at which it starts; by default the real one.
    """

    def __init__(self, now: datetime | None = None) -> None:
        self._now = now.timestamp() if now else time.time()

    def time(self) -> float:
        return self._now

    def advance(self, seconds: float) -> None:
        self._now += seconds

    def sleep_until(self, moment: float) -> None:
        # A datetime rounds to the microsecond, and waking just too early would repeat the pause for ever.
        self._now = max(self._now, moment + 1e-6)

    def idle_until(self, moment: float) -> float:
        self.sleep_until(moment)
        return 0.0


def run_sensor(sensor: Any, *, on_wait: Callable[[], object] | None = None, **options: Any) -> SensorRun:
    """
    Run a sensor to its end.

    :param on_wait: called when the sensor first defers, reschedules or sleeps: make the data arrive.
    :param options: as for ``SensorRun``.
    """
    clock = _Announcing(options.pop("clock", None) or Clock(), on_wait)
    run = SensorRun(sensor, clock=clock, **options).start()
    if run.waiting:
        clock.announce()
    return run.finish()


class _Announcing(Clock):
    """Calls a function before the first sleep."""

    def __init__(self, clock: Clock, on_wait: Callable[[], object] | None) -> None:
        self._clock, self._on_wait = clock, on_wait
        self.time, self.idle_until = clock.time, clock.idle_until  # type: ignore[method-assign]

    def announce(self) -> None:
        on_wait, self._on_wait = self._on_wait, None
        if on_wait:
            on_wait()

    def sleep_until(self, moment: float) -> None:
        self.announce()
        self._clock.sleep_until(moment)


class SensorRun:
    """
    One try of a sensor, a step at a time. As in Airflow, each run on a worker gets a fresh copy of it.

    Raises ``AssertionError`` if the trigger blocks its loop, or if anything that Airflow would store does
    not come back from JSON unchanged.

    :param context: what templates and callables see, such as ``{"ds": "2024-01-31"}``.
    :param clock: a ``FakeClock``, with which hours pass at once. By default time is real.
    :param settings: ``[deferral]`` options that replace the configured ones, such as ``{"max_outage": 60}``.
    :param min_deferral: stands in for ``[deferral] min_deferral``, which only a scheduler needs.
    :param max_block: seconds for which a trigger may keep its loop busy.
    """

    def __init__(
        self,
        sensor: Any,
        *,
        context: Mapping[str, Any] | None = None,
        clock: Clock | None = None,
        settings: Mapping[str, float] | None = None,
        min_deferral: float = 0.0,
        max_block: float = 1.0,
    ) -> None:
        self.sensor = sensor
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
        self._clock = clock or Clock()
        self._settings: dict[str, Any] = {"min_deferral": min_deferral, **(settings or {})}
        Settings()._replace(**self._settings)  # refuses an unknown name
        self._max_block = max_block
        self._ti = _TaskInstance(sensor.task_id, self._clock.time())
        self._pause: Any = None
        self._status: dict[str, Any] | None = None

    @property
    def waiting(self) -> bool:
        return self.state in ("deferred", "up_for_reschedule")

    def start(self) -> SensorRun:
        """Run on a worker from the top: the first run, or a rescheduled one."""
        self._ti.xcoms.clear()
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
            async with asyncio.timeout(self._pause.timeout and self._pause.timeout.total_seconds()):
                async for event in trigger.run():
                    return event.payload
            raise AssertionError("the trigger ended without an event")

        with _no_blocking():
            event = self._surrounded().run(asyncio.run, first_event(self.trigger()), debug=True)
        self.events.append(_stored("the event", event))
        return self.events[-1]

    def resume(self, event: Any) -> SensorRun:
        """Run on a worker with a trigger's event."""
        method, arguments = self._pause.method_name, {**(self._pause.kwargs or {}), "event": event}
        return self._on_worker(lambda task, context: task.resume_execution(method, arguments, context))

    def resume_without_event(self, error: str = "Trigger timeout") -> SensorRun:
        """Run on a worker as after "Trigger timeout" or "Trigger failure"."""
        return self._on_worker(
            lambda task, context: task.resume_execution("__fail__", {"error": error}, context)
        )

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
                self._clock.sleep_until(self._pause.reschedule_date.timestamp())
            self.start()
        return self

    def _surrounded(self) -> contextvars.Context:
        """A context in which sensors and triggers use this run's clock and settings."""
        ours = Surroundings(
            self._clock,
            lambda: Settings.load()._replace(**self._settings),
            lambda: self.triggerer_alive,
            self._for_this_process,
            self._record,
        )
        context = contextvars.copy_context()
        context.run(surroundings.set, ours)
        return context

    def _record(self, ti: Any, key: str, what: status.Status, sensor: Any) -> None:
        self._status = _stored(f"the XCom {key}", status.dump(what))

    def _for_this_process(self, context: Any, memo: dict[str, Any], timeout: float) -> dict[str, Any]:
        """A test's patches and breakpoints would not reach a helper process."""
        _runs[key := str(id(self))] = self
        condition = {"run": key, "memo": memo}
        return {"source": _PokeHere, "condition": condition, "request_timeout": timeout}

    def _hint(self, memo: dict[str, Any]) -> Answer:
        ti = copy.deepcopy(self._ti)  # only what a worker pushes is kept
        return answer_or_raise(self._surrounded().run(hint, *self._rendered(ti), memo))

    def _rendered(self, ti: _TaskInstance) -> tuple[Any, dict[str, Any]]:
        task = self.sensor.prepare_for_execution()
        context = {**self.context, "ti": ti, "task_instance": ti, "task": task}
        task.render_template_fields(context)
        return task, context

    def _on_worker(self, run: Callable[[Any, Any], Any]) -> SensorRun:
        self.worker_runs += 1
        task, context = self._rendered(self._ti)
        self.value = self.error = None
        try:
            value = self._surrounded().run(run, task, context)
        except sdk.TaskDeferred as deferral:
            classpath, arguments = deferral.trigger.serialize()
            with suppress(LastingFault, NotImplementedError, AttributeError, TypeError):
                _stored("the condition", task.condition())  # in Airflow, workers would poke
            self.triggers.append((classpath, _stored("the trigger's arguments", arguments)))
            self.state, self._pause = "deferred", deferral
        except sdk.AirflowRescheduleException as reschedule:
            self.state, self._pause = "up_for_reschedule", reschedule
        except (Exception, sdk.AirflowTaskTimeout) as error:
            self.state = "skipped" if isinstance(error, sdk.AirflowSkipException) else "failed"
            self.error = error
        else:
            self.state, self.value = "success", value
        return self


_runs: WeakValueDictionary[str, SensorRun] = WeakValueDictionary()


class _PokeHere(Source):
    async def check(self, condition: Condition) -> Answer:
        return await self.in_thread(_runs[condition["run"]]._hint, condition["memo"])  # noqa: SLF001


class _TaskInstance:
    map_index = -1
    try_number = 1
    dag_id = "test"
    run_id = "test"

    def __init__(self, task_id: str, now: float) -> None:
        self.task_id = task_id
        self.start_date = datetime.fromtimestamp(now, UTC)
        self.xcoms: dict[str, Any] = {}

    def xcom_push(self, key: str, value: Any) -> None:
        self.xcoms[key] = _stored(f"the XCom {key}", value)

    def xcom_pull(self, key: str = "return_value", **_: Any) -> Any:
        return self.xcoms.get(key)

    def get_first_reschedule_date(self, context: Any) -> datetime:
        return self.start_date


def _stored(what: str, value: Any) -> Any:
    # Airflow's own timer stores a datetime, which all its serializers keep.
    parts = value.values() if isinstance(value, dict) else [value]
    if not all(isinstance(part, datetime) or is_plain(part) for part in parts):
        raise AssertionError(f"{what} would not come back from JSON unchanged: {value!r}")
    return copy.deepcopy(value)


@contextmanager
def _no_blocking() -> Iterator[None]:
    """In debug mode, asyncio logs each step that keeps the loop too long."""
    slow: list[str] = []

    def note(record: logging.LogRecord) -> bool:
        if str(record.msg).startswith("Executing"):
            slow.append(record.getMessage())
        return record.levelno >= logging.WARNING

    logger = logging.getLogger("asyncio")
    logger.addFilter(note)
    try:
        yield
    finally:
        logger.removeFilter(note)
    if slow:
        raise AssertionError(f"the trigger blocked its event loop: {slow[0]}")
