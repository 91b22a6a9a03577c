"""A helper process is one more worker, for one poke. ``testing`` does the same in its own process."""

from __future__ import annotations

import operator
import traceback
from collections.abc import Callable
from typing import Any

from airflow_deferral_provider._adoption import check
from airflow_deferral_provider._airflow import sdk, sensors
from airflow_deferral_provider._checks.faults import fault_of
from airflow_deferral_provider._contract import events, memory, stays, trigger
from airflow_deferral_provider._contract.answer import Answer, Fault
from airflow_deferral_provider._contract.records import Poke, TryState
from airflow_deferral_provider._traces import pins, report
from airflow_deferral_provider._traces.marks import ABSENT, ATOMS, CLIENT, NOTHING
from airflow_deferral_provider._traces.recorder import Recorder, Traces
from airflow_deferral_provider._traces.report import Report
from airflow_deferral_provider._traces.snapshot import SENSOR, Snapshot, spelled
from airflow_deferral_provider._worker.check import Try
from airflow_deferral_provider._worker.sensor import ManagedSensor
from airflow_deferral_provider.sources import LastingFault

_NOT_ADOPTED = Fault(
    "in its copy of the DAG, this sensor does not defer",
    passing=False,
    cure="Give the triggerer the workers' DAG files and [deferral] options.",
)
_TOO_MUCH = Fault("the poke can reach more values than can be compared", passing=False)


class OtherParse(Exception):
    """This parse of the DAG file has given the sensor other values than the worker's did."""


class Poker:
    def __init__(
        self, task: object, context: Any, passed_on: dict[str, Any], take_output: Callable[[], str] = str
    ) -> None:
        self._task, self._context, self._passed_on, self._take_output = task, context, passed_on, take_output
        self._state = memory.parse(passed_on)
        #: Set by ``answer`` if nothing that the sensor shares with other tasks or runs has changed.
        self.has_left_no_trace = False

    def answer(self) -> Answer | Fault:
        """What is found has, as its value, the event that is to wake a worker. Raises ``OtherParse``."""
        task, state = self._task, self._state
        if not isinstance(task, ManagedSensor):
            return _NOT_ADOPTED
        own_code = task._deferral_own_code(self._context)  # noqa: SLF001
        if (recorder := own_code.recorder) is None:
            return _TOO_MUCH
        current = task._deferral_try(self._context)  # noqa: SLF001
        current.check = current.check._replace(describe=lambda: self._passed_on["awaited"])
        current.go_on_from(state._replace(deferred_at=current.now()))
        before = self._go_on_from_the_worker(recorder, own_code.is_one_process)
        hidden = () if own_code.is_one_process else state.pushed
        try:
            with recorder.poking(before, pushes=False, hidden=hidden) as traces:
                poke = current.check.poke(current).poke
        except BaseException as error:
            if not (ending := _ending_in(error)):
                return _lasting(error)  # only a worker may judge it
            return _reported(ending, current, traces, self._take_output())
        if not traces.is_complete:
            return _TOO_MUCH
        if poke.done or _has_left_something(current, traces, own_code.is_one_process):
            return _reported(Report(poke.done, poke.value), current, traces, self._take_output())
        # Some pokes raise until what they wait for exists. Only an error that is new needs a worker.
        if poke.error and (poke.fault or poke.silenced != self._passed_on.get("silenced")):
            return poke.fault or _lasting(poke.error)
        self.has_left_no_trace = not traces.machine.program and _shares_nothing(recorder.parsed, traces.after)
        return _not_yet(poke, state)

    def _go_on_from_the_worker(self, recorder: Recorder, is_one_process: bool) -> Snapshot | None:
        """Returns a snapshot of how things stand now, if it has one."""
        state, parsed = self._state, recorder.parsed
        changes = state.pins_of_changes or ()
        moved = [place for place, _ in pins.differences(parsed, state.pins_of_the_parse, [])]
        # Our own sensors pin their templates in every mode.
        if not is_one_process and (others := [each for each in moved if each[1] not in state.arguments]):
            raise OtherParse(spelled(others))
        pins.restore(parsed, state.pins_of_the_parse if is_one_process and moved else ())
        if unreadable := pins.restore(parsed, changes):
            why = stays.other_key(spelled(unreadable))
            raise LastingFault(why.reason, cure=why.cure)
        return None if moved or changes or state.arguments else parsed


def _shares_nothing(parsed: Snapshot, after: Snapshot) -> bool:
    """With the next poke in this process. Only the sensor is a copy, and no change in a client shows."""
    return CLIENT not in parsed.marks.values() and all(
        place[0] == SENSOR
        and (parsed.at(place) in (ABSENT, NOTHING) or issubclass(parsed.at(place).kind, ATOMS))
        for place in after.changed_since(parsed, is_same=operator.eq)
    )


def _ending_in(error: BaseException) -> Report | None:
    """If the user's code has decided how the task ends. Under ``never_fail``, we make a skip of any error."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    decision = error.__cause__ if frame.f_globals["__name__"] == check.__name__ else error
    if not isinstance(decision, sdk.AirflowSkipException | sdk.AirflowFailException):
        return None
    is_over_an_error = isinstance(decision, sdk.AirflowFailException) or decision.__context__ is not None
    return Report(ending=error, has_failed=is_over_an_error)


def _has_left_something(current: Try, traces: Traces, is_one_process: bool) -> bool:
    if traces.machine.written or (traces.machine.program and not current.check.may_run_programs):
        return True
    return is_one_process and bool(traces.what_has_changed(current.state.pushed))


def _not_yet(poke: Poke, state: TryState) -> Answer:
    if poke.answer and poke.seen != state.seen:  # a quiet period has begun anew, which a worker must remember
        return _waking(events.Recheck(seen=poke.seen), "changed")
    return Answer.not_yet(poke.why_not_yet, until=poke.until if poke.holds_from is None else None)


def _reported(found: Report, current: Try, traces: Traces, output: str) -> Answer:
    before, after, machine = traces.before, traces.after, traces.machine
    sensor, files = current.check.task, machine.saved_files(report.MAX_BYTES)
    clients = [name for owner, name in after.clients_made_since(before) if owner == SENSOR]
    needed = [(SENSOR, name) for name in clients if sensors.is_used_after_the_wait(sensor, name)]
    found = found._replace(
        changes=[(place, after.value_at(place)) for place in (*after.changed_since(before), *needed)],
        xcoms=list(traces.xcoms.items()),
        files=files or (),
        program=machine.program,
        left_behind=["its folder"] if files is None else [],
        output=output,
    )
    assert current.state.effect_key is not None
    event = events.Poked(report.sealed(found, current.state.effect_key))
    return _waking(event, trigger.TRUE_POKE if found.done or found.ending else "changed")


def _waking(event: events.TriggersEvent, what: str) -> Answer:
    return Answer("found", events.dump(event, str), fingerprint=what, until=events.NEVER)


def _lasting(error: BaseException) -> Fault:
    return fault_of(error)._replace(passing=False, until=None)
