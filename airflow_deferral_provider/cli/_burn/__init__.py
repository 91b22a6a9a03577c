"""``burn``: the slot time and task starts that waiting has cost, from the history in Airflow's REST API."""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime

from rich.progress import Progress

from airflow_deferral_provider.cli._burn import _history, _mwaa, _show, _slots, _totals
from airflow_deferral_provider.cli._burn._api import Api
from airflow_deferral_provider.cli._report import Misuse, Report

DAY = 86400
NO_EVENTS = (
    "The event log has no starts for some sensors. Of a rescheduled one only the last poke can then be seen, "
    "so its starts and slot-hours are too low."
)


def run(arguments: argparse.Namespace, progress: Progress) -> Report:
    for option, most in (("days", 3650), ("timeout", DAY), ("worker_concurrency", 100_000)):
        if not 0 < getattr(arguments, option) <= most:
            raise Misuse(f"--{option.replace('_', '-')} must be above 0 and at most {most}.")
    for option in ("allow_hours", "allow_starts"):
        if not getattr(arguments, option) >= 0:
            raise Misuse(f"--{option.replace('_', '-')} must be 0 or more.")
    until = _until(arguments.until)
    period = _slots.Span(max(0, until - arguments.days * DAY), until)
    with _logged_in(arguments, progress) as api:
        tries = _history.read(
            api, period.start, _history.Patterns(arguments.sensor or [], arguments.job or [])
        )
    short_run = _slots.short_run(tries)
    uses = _slots.uses(tries, short_run.seconds, period)
    if any(use.attempt.is_sensor and use.held and not use.attempt.events for use in uses):
        api.notes.append(NO_EVENTS)
    days = max(arguments.days, 1)
    data = {
        "airflow_version": api.version,
        "since": _history.iso(period.start),
        "until": _history.iso(period.end),
        "worker_concurrency": arguments.worker_concurrency,
        "short_run": short_run._asdict(),
        **_totals.summarise(uses, period, arguments.worker_concurrency),
        "notes": api.notes,
    }
    total = data["total"]
    is_worth_it = (
        total["give_back_hours"] > arguments.allow_hours * days
        or total["starts"] - total["starts_if_deferred"] > arguments.allow_starts * days
    )
    return Report(data, _show.parts(data, is_worth_it), has_findings=is_worth_it)


@contextmanager
def _logged_in(arguments: argparse.Namespace, progress: Progress) -> Iterator[Api]:
    given = {name: getattr(arguments, name) for name in ("url", "token", "username", "password")}
    ticket = None
    if arguments.mwaa is not None:
        if any(given.values()):
            raise Misuse("--mwaa finds the address and logs in, so it takes no --url, token or login.")
        ticket = _mwaa.ticket_for(arguments.mwaa.strip(), arguments.timeout)
        access = dict.fromkeys(given, "") | {"url": ticket.url}
    else:
        access = {name: given[name] or os.environ.get(f"AIRFLOW_API_{name.upper()}", "") for name in given}
        if arguments.username and not arguments.token:
            access["token"] = ""  # An option beats the environment.
    with closing(Api(**access, timeout=arguments.timeout, progress=progress)) as api:
        if ticket:
            api.log_in_to_mwaa(ticket)
        api.connect()
        yield api


def _until(text: str | None) -> float:
    if text is None:
        return time.time()
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise Misuse(f"--until takes a time such as 2025-03-04T06:00, not {text!r}.") from None
    until = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if until <= 0:
        raise Misuse("--until must be after 1970.")
    return min(until, time.time())
