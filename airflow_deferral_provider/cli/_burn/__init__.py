"""``burn``: the slot time that sensors have held, from the history in Airflow's REST API."""

from __future__ import annotations

import argparse
import os
import time
from contextlib import closing
from datetime import UTC, datetime

from rich.progress import Progress

from airflow_deferral_provider.cli._burn import _history, _show, _slots, _totals
from airflow_deferral_provider.cli._burn._api import Api
from airflow_deferral_provider.cli._report import Misuse, Report

DAY = 86400


def run(arguments: argparse.Namespace, progress: Progress) -> Report:
    for option, most in (("days", 3650), ("timeout", DAY), ("worker_concurrency", 100_000)):
        if not 0 < getattr(arguments, option) <= most:
            raise Misuse(f"--{option.replace('_', '-')} must be above 0 and at most {most}.")
    until = _until(arguments.until)
    period = _slots.Span(max(0, until - arguments.days * DAY), until)
    access = {
        name: getattr(arguments, name) or os.environ.get(f"AIRFLOW_API_{name.upper()}", "")
        for name in ("url", "token", "username", "password")
    }
    if arguments.username and not arguments.token:
        access["token"] = ""  # An option beats the environment.
    with closing(Api(**access, timeout=arguments.timeout, progress=progress)) as api:
        api.connect()
        tries = _history.read(api, period.start, arguments.sensor or [])
    short_run = _slots.short_run(tries)
    uses = [_slots.use(attempt, short_run.seconds, period) for attempt in tries]
    data = {
        "airflow_version": api.version,
        "since": _history.iso(period.start),
        "until": _history.iso(period.end),
        "worker_concurrency": arguments.worker_concurrency,
        "short_run": short_run._asdict(),
        **_totals.summarise(uses, period, arguments.worker_concurrency),
        "notes": api.notes,
    }
    return Report(data, _show.parts(data), has_findings=data["total"]["give_back_hours"] > 0)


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
