"""
Keeps a user's code as it would be in the mode that its author chose, though it runs in many processes.

Reschedule mode declares that each poke starts afresh. Poke mode declares one process, so there each later
process gets the values that the first one had, and the wait defers only while pokes change nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from airflow_deferral_provider._airflow import sensors
from airflow_deferral_provider._contract import stays, troubles
from airflow_deferral_provider._contract.plain import fingerprint
from airflow_deferral_provider._contract.records import Stay, TryState
from airflow_deferral_provider._traces import pins
from airflow_deferral_provider._traces.marks import Marker
from airflow_deferral_provider._traces.recorder import Recorder, Traces
from airflow_deferral_provider._traces.snapshot import SENSOR, Snapshot, spelled
from airflow_deferral_provider._worker import memory
from airflow_deferral_provider._worker.check import InHelper, Result, Try
from airflow_deferral_provider._worker.deployment import deployment


class OwnCode:
    """Make it before any of the task's own code has run. ``render`` renders the sensor's templates."""

    def __init__(self, sensor: Any, context: Any, render: Callable[[], None] = lambda: None) -> None:
        self.sensor = sensor
        self.is_one_process = not sensor.reschedule
        self._has_hooks = bool(sensors.hooks_of(sensor))
        #: Set once the wait must keep to this process for good.
        self.stay: Stay | None = None
        #: None if what the code can reach cannot be compared.
        self.recorder: Recorder | None = None
        unrendered = {} if self.is_one_process else _templates_of(sensor)
        render()
        #: In reschedule mode, each poke gets these fields rendered anew.
        self._rendered = {
            name for name, mark in _templates_of(sensor, unrendered).items() if mark != unrendered[name]
        }
        with suppress(Exception):
            self.recorder = Recorder(sensor, context, deployment.get().is_outside_the_wait)
        ti = (context or {}).get("ti")
        if sensors.resume_method(ti) and (state := memory.load(ti)):
            self._pick_up(ti, state)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy of the sensor makes its own."""
        return type(None), ()

    def _pick_up(self, ti: Any, state: TryState) -> None:
        if not self.is_one_process:
            for key in state.pushed:  # as Airflow does before each poke
                deployment.get().delete_xcom(ti, key)
        elif self.recorder and state.pins_of_changes is not None:  # 0.2.0 kept nothing of what hooks did
            pins.restore(self.recorder.parsed, state.pins_of_the_parse)
            self.recorder.parsed = self.recorder.snapshot()
            self.restore_changes(state)
            sensors.skip_hooks(self.sensor)

    def restore_changes(self, state: TryState) -> None:
        """Call this again after whatever ``execute()`` does first, which may pick other values this time."""
        if self.recorder and self.is_one_process and state.pins_of_changes:
            pins.restore(self.recorder.snapshot(), state.pins_of_changes)

    def poke(self, current: Try) -> Result:
        """On a worker. Adds to the try's state what another process needs, or says why none may go on."""
        if current.rules.mode != "deferred" or self.stay:
            return _staying(current.check.poke(current), self.stay)
        if self.recorder is None:
            result = current.check.poke(current)
            is_needed = isinstance(result.meanwhile, InHelper)
            return self.keep_from_helpers(result, stays.TOO_MUCH) if is_needed else result
        with self.recorder.poking(pushes=True) as traces:
            result = current.check.poke(current)
        if result.poke.done:
            return result
        try:
            if isinstance(result.meanwhile, InHelper):
                return self._after_own_poke(current, result, self.recorder.parsed, traces)
            if self._has_hooks and self.is_one_process:
                return _staying(
                    result, self._pin_changes(current, traces.before, self.recorder.parsed, traces)
                )
        except pins.Unstorable as error:
            return self._keep_for_now(result, stays.unstorable(spelled([error.place])))
        except Exception:  # an object of the user's can do anything when it is looked at
            return self.keep_from_helpers(result, stays.TOO_MUCH)
        return result

    def keep_from_helpers(self, result: Result, why: Stay) -> Result:
        self.stay = why if self.is_one_process else None
        return self._keep_for_now(result, why)

    def _keep_for_now(self, result: Result, why: Stay) -> Result:
        return (
            _staying(result, why)
            if self.is_one_process
            else result._replace(meanwhile=troubles.no_helper(why))
        )

    def _after_own_poke(self, current: Try, result: Result, parsed: Snapshot, traces: Traces) -> Result:
        pushed = {key: fingerprint(value) for key, value in traces.xcoms.items()}
        has_new_xcoms = not pushed.items() <= current.state.pushed.items()
        earlier = current.state.pushed if self.is_one_process else {}
        current.state = current.state._replace(pushed={**earlier, **pushed})
        if why := self._what_ties_it_here(current, traces):
            return self.keep_from_helpers(result, why)
        if not (self.is_one_process and current.state.pins_of_the_parse):
            rendered = {(SENSOR, name) for name in self._rendered}
            places = deployment.get().places_that_may_move(parsed) - rendered
            pinned = pins.of_the_parse(parsed, places, self._dag_file)
            current.state = current.state._replace(pins_of_the_parse=pinned)
        if not self.is_one_process:
            return _staying(result, self._pin_changes(current, traces.before, parsed, traces))
        why = self._pin_changes(current, traces.after, parsed, traces)
        # The next poke may compare with this one, so it must come a whole poke_interval later.
        if changed := traces.after.changed_since(traces.before):
            why = why or stays.has_just_changed(spelled(changed))
        return _staying(result, why or (stays.has_just_changed("its XComs") if has_new_xcoms else None))

    def _what_ties_it_here(self, current: Try, traces: Traces) -> Stay | None:
        if not traces.is_complete:
            return stays.TOO_MUCH
        if written := traces.machine.written:
            return stays.wrote(written[0])
        if traces.machine.program and not current.check.may_run_programs:
            return stays.ran(traces.machine.program)
        return stays_in_one_process(traces.after) if self.is_one_process else None

    def _pin_changes(self, current: Try, now: Snapshot, parsed: Snapshot, traces: Traces) -> Stay | None:
        """Raises ``Unstorable``."""
        if self._has_hooks and self.is_one_process:
            made = traces.before.clients_made_since(parsed)
            if lost := [each for each in made if not sensors.is_made_on_demand(self.sensor, each[1])]:
                self.stay = self.stay if current.state.deferred_at else stays.hooks_made(spelled(lost))
        current.state = current.state._replace(pins_of_changes=pins.of_changes(now, parsed, self._dag_file))
        return self.stay

    @property
    def _dag_file(self) -> str:
        return str(self.sensor.dag.fileloc if self.sensor.has_dag() else "")


def stays_in_one_process(snapshot: Snapshot) -> Stay | None:
    """What it holds means nothing to another process."""
    if snapshot.iterators:
        return stays.iterates(snapshot.iterators[0])
    has_a_reading = any(
        mark.kind is float and place != (SENSOR, "timeout") for place, mark in snapshot.marks.items()
    )
    return stays.OWN_CLOCK if has_a_reading and snapshot.names & stays.CLOCKS_OF_A_PROCESS else None


def _staying(result: Result, why: Stay | None) -> Result:
    return result._replace(poke=result.poke._replace(stay=why))


def _templates_of(sensor: Any, names: Collection[str] | None = None) -> dict[str, Any]:
    marker = Marker(follow=lambda value, path: True, is_outside=lambda value: False)
    with suppress(Exception):
        fields = sensor.template_fields if names is None else names
        return {name: marker.mark(getattr(sensor, name, None), name) for name in fields}
    return {}
