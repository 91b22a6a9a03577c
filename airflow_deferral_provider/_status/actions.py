"""Has a worker check a wait at once, or releases it. Either resumes the task as its trigger would."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from airflow.utils.session import create_session
from sqlalchemy.orm import Session

from airflow_deferral_provider._airflow import waiting_tasks, waking
from airflow_deferral_provider._airflow.waiting_tasks import Selection
from airflow_deferral_provider._checks.settings import Settings
from airflow_deferral_provider._contract import events
from airflow_deferral_provider._contract.plain import printable, readable
from airflow_deferral_provider._status.store import WOKEN_KEY
from airflow_deferral_provider._status.wait import XCOM_KEYS, Wait, wait_of

MAX_REASON = 1000
MAX_VALUE_KIB = 1024


def release_of(user: str, reason: str, value: str | None) -> events.Release:
    """``value`` is JSON. Raises a ``ValueError`` that says what is wrong."""
    reason = " ".join(printable(reason).split())
    if not 0 < len(reason) <= MAX_REASON:
        raise ValueError(f"A release needs a reason, of at most {MAX_REASON:,} characters.")
    if value is not None:
        if len(value) > MAX_VALUE_KIB * 1024:
            raise ValueError(f"The value is over the limit of {MAX_VALUE_KIB:,} KiB.")
        try:
            value = json.dumps(json.loads(value), allow_nan=False)
        except (ValueError, RecursionError) as error:
            raise ValueError(f'The value is not JSON: {error}. Put a text in quotes, as in "done".') from None
        if readable(parsed := json.loads(value)) != parsed:
            raise ValueError(
                "Airflow cannot store that value: it has a number of over 64 bits, a character that is not "
                "text, a reserved key, or too many levels."
            )
    return events.Release(user, reason, value)


def find(selection: Selection) -> list[Wait]:
    with create_session() as session:
        return sorted(_waits(session, selection), key=lambda wait: wait[:4])


def _waits(session: Session, selection: Selection) -> Iterator[Wait]:
    waits = (wait_of(task, {}) for task in waiting_tasks.read(session, XCOM_KEYS, selection))
    return (wait for wait in waits if wait.mode)


def why_not(wait: Wait | None) -> str | None:
    """Why it cannot be woken, if it cannot."""
    if wait is None:
        return "it has just ended"
    if wait.can_be_woken:
        return None
    if wait.mode != "deferred":
        return "it does not defer"
    return "it is resuming already" if wait.is_ours else "its wait does not run through this package"


def wake(wait: Wait, asked: events.ByHand) -> str | None:
    """Returns why nothing was done, if so. It may first have to wait for ``[deferral] min_deferral``."""
    if reason := why_not(wait):
        return reason
    one = Selection(*wait[:5])
    while True:
        with waking.locked(one) as (session, ti):
            current = next(iter([*_waits(session, one)]), None)
            if current is None or not current.can_be_woken:
                return why_not(current)
            # The scheduler fails a task that resumes before its executor has reported the deferral.
            too_early_by = (current.deferred_at or 0) + Settings.load().min_deferral - time.time()
            if too_early_by <= 0:
                _resume(session, ti, asked)
                return None
        time.sleep(too_early_by)


def _resume(session: Session, ti: Any, asked: events.ByHand) -> None:
    arguments = waking.trigger_arguments(ti)
    if arguments.get("cancel_job"):  # the triggerer would take this for a task that has been cleared
        waking.note(session, ti, WOKEN_KEY, {"of": arguments.get("status_id")})
    if isinstance(asked, events.Release):
        details = {"reason": asked.reason, "with_a_value": asked.value is not None}
        waking.audit(session, ti, "deferral.release", asked.user, details)
    else:
        waking.audit(session, ti, "deferral.check", asked.user, {})
    waking.resume(
        session, ti, events.dump_by_hand(replace(asked, last_word_key=arguments.get("last_word_key")))
    )


def outcomes_as_json(outcomes: list[tuple[Wait, str | None]]) -> dict[str, Any]:
    """Each wait comes with what ``wake`` has returned for it."""
    ids = [(dict(zip(Selection._fields, wait, strict=False)), reason) for wait, reason in outcomes]
    return {
        "woken": [each for each, reason in ids if reason is None],
        "left": [each | {"because": reason} for each, reason in ids if reason],
    }
