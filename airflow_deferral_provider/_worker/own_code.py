"""Keeps a user's code as it would be in the mode that its author chose, though many processes run it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar

from airflow_deferral_provider._airflow import sensors
from airflow_deferral_provider._contract import stays, troubles
from airflow_deferral_provider._contract.records import Stay, TryState
from airflow_deferral_provider._traces import pins
from airflow_deferral_provider._traces.marks import NOTHING, Marker, texts_in
from airflow_deferral_provider._traces.purity import is_pure_template
from airflow_deferral_provider._traces.recorder import Recorder, Traces
from airflow_deferral_provider._traces.snapshot import SENSOR, Snapshot, spelled
from airflow_deferral_provider._worker import memory
from airflow_deferral_provider._worker.check import InHelper, Result, Try
from airflow_deferral_provider._worker.deployment import deployment


def own_code_of(sensor: Any, context: Any, render: Callable[[], None]) -> OwnCode:
    """Call this before any of the task's own code has run. ``render`` renders the sensor's templates."""
    own_code = (_EachPokeAfresh if sensor.reschedule else _OneProcess)(sensor, context, render)
    ti = (context or {}).get("ti")
    if sensors.resume_method(ti) and (state := memory.load(ti)):
        own_code.pick_up(ti, state)
    return own_code


class OwnCode(ABC):
    is_one_process: ClassVar[bool]
    #: Set once the wait must keep to this process for good.
    stay: Stay | None = None

    def __init__(self, sensor: Any, context: Any, render: Callable[[], None]) -> None:
        self.sensor = sensor
        unrendered = _templates_of(sensor)
        render()
        #: The marks of the fields that rendering has changed, before and after.
        self._rendered = {
            name: (unrendered.get(name, NOTHING), mark)
            for name, mark in _templates_of(sensor).items()
            if mark != unrendered.get(name)
        }
        #: None if what the code can reach cannot be compared.
        self.recorder: Recorder | None = None
        with suppress(Exception):
            self.recorder = Recorder(sensor, context, deployment.get().is_outside_the_wait)

    @property
    def may_render_otherwise(self) -> bool:
        """Whether a later poke may get other values from its templates."""
        templates = set[str]().union(*(texts_in(before) for before, _ in self._rendered.values()))
        macros = (self.sensor.has_dag() and self.sensor.dag.user_defined_macros) or {}
        return not self.is_one_process and not all(is_pure_template(each, macros) for each in templates)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy of the sensor makes its own."""
        return type(None), ()

    def poke(self, current: Try) -> Result:
        """On a worker. Adds to the try's state what another process needs, or says why none may go on."""
        if current.rules.mode != "deferred":
            return current.check.poke(current)
        if self.recorder is None:
            result = current.check.poke(current)
            return self.keep_from_helpers(result, stays.TOO_MUCH) if _needs_a_helper(result) else result
        with self.recorder.poking(pushes=True) as traces:
            result = current.check.poke(current)
        if result.poke.done:
            return result
        if _needs_a_helper(result) and (why := _what_ties_it_to_this_machine(current, traces)):
            return self.keep_from_helpers(result, why)
        try:
            return self._after_a_poke(current, result, self.recorder.parsed, traces)
        except pins.Unstorable as error:
            return self.keep_from_helpers(result, stays.unstorable(spelled([error.place])))
        except Exception:  # an object of the user's can do anything when it is looked at
            return self.keep_from_helpers(result, stays.TOO_MUCH)

    def _pinner(self, parsed: Snapshot) -> pins.Pinner:
        texts = (texts_in(after) - texts_in(before) for before, after in self._rendered.values())
        dag_file = self.sensor.dag.fileloc if self.sensor.has_dag() else ""
        return pins.Pinner(parsed, str(dag_file), set().union(*texts))

    @abstractmethod
    def pick_up(self, ti: Any, state: TryState) -> None:
        """At the start of a resume."""

    def restore_changes(self, state: TryState) -> None:  # noqa: B027
        """After whatever ``execute()`` does first on a resume, which may pick other values this time."""

    @abstractmethod
    def keep_from_helpers(self, result: Result, why: Stay) -> Result: ...

    @abstractmethod
    def _after_a_poke(self, current: Try, result: Result, parsed: Snapshot, traces: Traces) -> Result:
        """Raises ``Unstorable``."""


class _EachPokeAfresh(OwnCode):
    """Reschedule mode. A helper needs what was set before the poke, and must notice a parse that differs."""

    is_one_process = False

    def pick_up(self, ti: Any, state: TryState) -> None:
        for key in state.pushed:  # as Airflow does before each poke
            deployment.get().delete_xcom(ti, key)

    def keep_from_helpers(self, result: Result, why: Stay) -> Result:
        return result._replace(meanwhile=troubles.no_helper(why))

    def _after_a_poke(self, current: Try, result: Result, parsed: Snapshot, traces: Traces) -> Result:
        if _needs_a_helper(result):
            rendered, pinner = {(SENSOR, name) for name in self._rendered}, self._pinner(parsed)
            places = deployment.get().places_that_may_move(parsed) - rendered  # each poke renders those anew
            current.state = current.state._replace(pushed=traces.digests_of_xcoms)
            current.state = current.state._replace(
                pins_of_the_parse=pinner.of_the_parse(places), pins_of_changes=pinner.changes(traces.before)
            )
        return result


class _OneProcess(OwnCode):
    """Poke mode. Later processes get the values that the first had, and it defers only while none changes."""

    is_one_process = True

    def __init__(self, sensor: Any, context: Any, render: Callable[[], None]) -> None:
        super().__init__(sensor, context, render)
        self._has_hooks = bool(sensors.hooks_of(sensor))

    def poke(self, current: Try) -> Result:
        return _staying(current.check.poke(current), self.stay) if self.stay else super().poke(current)

    def pick_up(self, ti: Any, state: TryState) -> None:
        if self.recorder and state.pins_of_changes is not None:  # 0.2.0 kept nothing of what hooks did
            pins.restore(self.recorder.parsed, state.pins_of_the_parse)
            self.recorder.parsed = self.recorder.snapshot()
            pins.restore(self.recorder.snapshot(), state.pins_of_changes)
            sensors.skip_hooks(self.sensor)

    def restore_changes(self, state: TryState) -> None:
        if self.recorder and state.pins_of_changes:  # noqa: SIM102
            if unreadable := pins.restore(self.recorder.snapshot(), state.pins_of_changes):
                self.sensor.log.warning("%s. %s", *stays.other_key(spelled(unreadable)))

    def keep_from_helpers(self, result: Result, why: Stay) -> Result:
        self.stay = why
        return _staying(result, why)

    def _after_a_poke(self, current: Try, result: Result, parsed: Snapshot, traces: Traces) -> Result:
        if not (_needs_a_helper(result) or self._has_hooks):
            return result
        pinner, state = self._pinner(parsed), current.state
        if not _needs_a_helper(result):  # one of our own sensors, which has no code of the user's but hooks
            current.state = state._replace(pins_of_changes=pinner.changes(traces.before))
            why = self._why_clients_matter(parsed, traces)
            return self.keep_from_helpers(result, why) if why else result
        if why := _what_only_this_process_has(traces.after):
            return self.keep_from_helpers(result, why)
        places = deployment.get().places_that_may_move(parsed)
        current.state = state._replace(
            pins_of_the_parse=state.pins_of_the_parse or pinner.of_the_parse(places),
            pins_of_changes=pinner.changes(traces.after),
            pushed={**state.pushed, **traces.digests_of_xcoms},
        )
        if changed := traces.what_has_changed(state.pushed):
            # The next poke may compare with this one, so it must come a whole poke_interval later.
            return _staying(result, stays.has_just_changed(changed))
        if (self._has_hooks or current.state.pins_of_changes) and (
            why := self._why_clients_matter(parsed, traces)
        ):
            return self.keep_from_helpers(result, why)
        return result

    def _why_clients_matter(self, parsed: Snapshot, traces: Traces) -> Stay | None:
        """No client is stored. One that a hook has made, or that came with other state, is made only once."""
        kept = [
            place
            for place in traces.before.clients_made_since(parsed)
            if traces.before.value_at(place) is traces.after.value_at(place)
            and not sensors.is_made_on_demand(self.sensor, place[1])
        ]
        return stays.made_once(spelled(kept)) if kept else None


def _needs_a_helper(result: Result) -> bool:
    return isinstance(result.meanwhile, InHelper)


def _what_ties_it_to_this_machine(current: Try, traces: Traces) -> Stay | None:
    if written := traces.machine.written:
        return stays.wrote(written[0])
    if traces.machine.program and not current.check.may_run_programs:
        return stays.ran(traces.machine.program)
    return None if traces.is_complete else stays.TOO_MUCH


def _what_only_this_process_has(snapshot: Snapshot) -> Stay | None:
    if snapshot.iterators:
        return stays.iterates(snapshot.iterators[0])
    floats = {place for place, mark in snapshot.marks.items() if mark.kind is float} - {(SENSOR, "timeout")}
    return stays.OWN_CLOCK if floats and snapshot.names & stays.CLOCKS_OF_A_PROCESS else None


def _staying(result: Result, why: Stay) -> Result:
    return result._replace(poke=result.poke._replace(stay=why))


def _templates_of(sensor: Any) -> dict[str, Any]:
    marker = Marker(follow=lambda value, path: True, is_outside=lambda value: False)
    with suppress(Exception):
        return {
            name: marker.mark(getattr(sensor, name, None), name)
            for name in set(sensor.template_fields) - sensors.switches_of(sensor.__class__)
        }
    return {}
