"""A worker takes up what a helper's poke has come to, so that the poke need not run again."""

from __future__ import annotations

import json
from typing import Any

from airflow_deferral_provider._airflow import sdk, xcoms
from airflow_deferral_provider._checks import poke_request, sealing
from airflow_deferral_provider._contract import events, stays
from airflow_deferral_provider._contract.plain import fingerprint
from airflow_deferral_provider._contract.records import Poke
from airflow_deferral_provider._traces import report
from airflow_deferral_provider._traces.report import Report
from airflow_deferral_provider._traces.snapshot import spelled
from airflow_deferral_provider._worker.check import InHelper, Result, Try
from airflow_deferral_provider._worker.own_code import OwnCode

_LOOK_EVERY = 2.0
#: After so many missed signs of life, the triggerer has gone, and the long poke with it.
_MAX_MISSED = 4
_CURE = "Mark its class @poke_mode_only, or leave it out of [deferral] adopt_sensors."


def poke_after(event: events.Event | None, current: Try, own_code: OwnCode) -> Result:
    """The first poke of a resume. It is the helper's, where that counts."""
    if isinstance(event, events.StillPoking):
        event = _end_of_a_long_poke(event, current)
    if not isinstance(event, events.Poked):
        return own_code.poke(current)
    found = report.opened(event.report, current.state.effect_key)
    if not (found.done or found.ending):
        return _go_on_here(found, current, own_code)
    # A helper that has said "not yet", as the worker did, and now says otherwise, has seen a change.
    is_trusted = event.is_confirmed or bool(xcoms.pull(current.ti, poke_request.AGREED_KEY))
    is_whole = not (found.left_behind or found.program or _files_left_behind(found))
    if is_trusted and is_whole and not found.has_failed:
        return _count(found, current, own_code)
    result = own_code.poke(current)
    if result.poke.done or result.poke.error:
        return result
    if is_trusted:  # so it has taken what was there
        return _count(found, current, own_code)
    return result._replace(poke=result.poke._replace(disputed=event.report))


def _count(found: Report, current: Try, own_code: OwnCode) -> Result:
    _take_over(found, current, own_code)
    if found.ending:
        raise found.ending
    needed = [part for part in found.left_behind if part.startswith(("its ", "the XCom "))]
    if lost := [*needed, *_files_left_behind(found)]:
        raise sdk.AirflowFailException(
            "The poke was true in a helper process and is not here, so it may have taken what it found. "
            f"But {lost[0]} cannot be brought to this worker. What travels must be picklable, at most "
            f"{report.MAX_BYTES // 2**20} MiB, and replace no database. {_CURE}"
        )
    return Result(Poke(done=True, value=found.value, trust="earned"), InHelper())


def _go_on_here(found: Report, current: Try, own_code: OwnCode) -> Result:
    """No earlier poke in a helper has left anything, so this is as if the wait had been here all along."""
    _take_over(found, current, own_code)
    if found.files or found.program:
        why = stays.wrote(found.files[0].path) if found.files else stays.ran(str(found.program))
    else:
        why = stays.changed(spelled(place for place, _ in found.changes) or "its XComs")
    return own_code.keep_from_helpers(Result(Poke(trust="earned"), InHelper()), why)


def _take_over(found: Report, current: Try, own_code: OwnCode) -> None:
    log = current.check.task.log
    if found.output:
        log.info("The poke logged, in a helper process:\n%s", found.output)
    if found.left_behind:
        log.warning(
            "%s could not be brought from the helper process. %s", ", ".join(found.left_behind), _CURE
        )
    if found.changes and own_code.recorder:
        snapshot = own_code.recorder.snapshot()
        for place, value in found.changes:
            snapshot.put(place, value)
    for key, value in found.xcoms:
        current.context["ti"].xcom_push(key=key, value=value)
    for file in found.files:
        file.put_here()


def _files_left_behind(found: Report) -> list[str]:
    return [f"the file {file.path}" for file in found.files if not (file.can_be_put_here() or file.is_here())]


def _end_of_a_long_poke(event: events.StillPoking, current: Try) -> events.Event | None:
    """The task holds its slot meanwhile, as it would during a poke of its own."""
    current.check.task.log.info("A helper process is in the middle of a poke. Waiting for that to end.")
    stored = wait_for_an_event(
        current, poke_request.LONG_POKE_KEY, event.key, _MAX_MISSED * poke_request.SIGN_OF_LIFE
    )
    return events.parse(stored)


def wait_for_an_event(current: Try, xcom_key: str, key: str, patience: float) -> Any:
    """
    One that the triggerer leaves in an XCom, encrypted with ``key``.

    None if the XCom has not changed for ``patience`` seconds.
    """
    last: Any = None
    heard_at = current.now()
    while current.now() < heard_at + patience:
        record = xcoms.pull(current.ti, xcom_key) or {}
        if record.get("of") == fingerprint(key):
            if "event" in record:
                return json.loads(sealing.decrypt(record["event"], key))
            last, heard_at = record, heard_at if record == last else current.now()
        current.environment.clock.sleep_until(current.now() + _LOOK_EVERY)
    current.check.task.log.warning("The triggerer has stopped reporting on its poke, so this worker pokes.")
    return None
