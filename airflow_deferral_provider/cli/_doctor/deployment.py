"""Checks on the metadata database, the configuration and this machine."""

from __future__ import annotations

import importlib.util
import resource
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from airflow_deferral_provider._adoption import options
from airflow_deferral_provider._airflow import private
from airflow_deferral_provider._airflow.deployment import CAPACITY_OPTION
from airflow_deferral_provider._airflow.sdk import conf
from airflow_deferral_provider._checks.secrets import scrub
from airflow_deferral_provider._checks.settings import Settings, default_late_callback
from airflow_deferral_provider._contract.troubles import UNCLAIMED_AFTER
from airflow_deferral_provider._worker.lateness import load_callback
from airflow_deferral_provider.cli._doctor.finding import Finding
from airflow_deferral_provider.sources import LastingFault

#: Files that a triggerer has open besides one log for each trigger.
_SPARE_FILES = 256

_EXTRAS = {
    "s3": ("airflow.providers.amazon", "aiobotocore"),
    "sql": ("airflow.providers.common.sql",),
    "postgres": ("airflow.providers.postgres", "asyncpg"),
    "redis": ("airflow.providers.redis", "redis"),
    "http": ("airflow.providers.http", "aiohttp", "jmespath"),
}


class Census(NamedTuple):
    triggerers: int
    triggers: int
    #: Triggers that no live triggerer has taken, by queue.
    unclaimed: Counter[str | None]


def triggerers() -> Iterator[Finding]:
    try:
        census = _census()
    except Exception as error:
        cause = scrub(f"{type(error).__name__}: {error}", None).splitlines()[0]
        cure = "Run this where Airflow is configured and reaches its database, such as on a triggerer."
        yield Finding("error", "database", f"The metadata database cannot be read: {cause:.200}", cure)
        return
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    yield from judge(census, CAPACITY_OPTION, conf.getint("triggerer", CAPACITY_OPTION), open_files)


def _census() -> Census:
    from airflow.models.trigger import Trigger
    from airflow.utils.session import create_session
    from sqlalchemy import null, select

    from airflow_deferral_provider._airflow.waiting_tasks import live_triggerers

    queue: Any = getattr(Trigger, "queue", null())
    with create_session() as session:
        live = live_triggerers(session)
        rows = session.execute(select(Trigger.triggerer_id, Trigger.created_date, queue)).all()
    old = datetime.now(UTC) - timedelta(seconds=UNCLAIMED_AFTER)
    return Census(
        len(live), len(rows), Counter(name for owner, made, name in rows if owner not in live and made < old)
    )


def judge(census: Census, option: str, capacity: int, open_files: int) -> Iterator[Finding]:
    live, triggers = census.triggerers, census.triggers
    if live == 0:
        yield Finding("error", "triggerers", "No triggerer is alive.", "Start two with `airflow triggerer`.")
    elif live == 1:
        yield Finding(
            "warning", "triggerers", "One triggerer is alive, with none to take over.", "Start a second."
        )
    else:
        yield Finding("ok", "triggerers", f"{live} triggerers are alive.")

    load = f"{triggers} triggers, and room for {capacity} on each triggerer"
    more_room = f"Raise [triggerer] {option}, or add a triggerer."
    is_full = live > 0 and triggers >= live * capacity
    if is_full:
        yield Finding("error", "capacity", f"{load}: new waits will not be watched.", more_room)
    elif triggers > 0.8 * max(live - 1, 1) * capacity:
        spare = "too little if one stops" if live > 1 else "nearly full"
        yield Finding("warning", "capacity", f"{load}: {spare}.", more_room)
    else:
        yield Finding("ok", "capacity", f"{load}.")

    needed = capacity + _SPARE_FILES
    if 0 <= open_files < needed:
        message = (
            f"The limit here is {open_files}, and a full triggerer would crash: each trigger has a log open."
        )
        yield Finding("warning", "open files", message, f"Give triggerers `ulimit -n {needed}` or more.")
    else:
        yield Finding("ok", "open files", f"The limit here is enough for {capacity} triggers.")

    if live and not is_full:
        for queue, count in census.unclaimed.items():
            which = f"of the queue {queue!r}" if queue else "without a queue"
            cure = f"Start a triggerer {f'with --queues {queue}' if queue else 'without --queues'}."
            yield Finding("error", "queues", f"No triggerer has taken {count} triggers {which}.", cure)
        if not census.unclaimed:
            yield Finding("ok", "queues", "No trigger is waiting for a triggerer.")


def settings() -> Iterator[Finding]:
    if options.are_set():
        yield Finding("ok", "adopt_sensors", "It is set, so the sensors that it takes in defer.")
    else:
        cure = (
            "Set [deferral] adopt_sensors = * to defer your sensors as they are. "
            "`AIRFLOW__DEFERRAL__ADOPT_SENSORS='*' airflow-deferral audit dags/` shows what would stay."
        )
        yield Finding("note", "adopt_sensors", "It is not set, so no sensor is adopted.", cure)
    if options.are_set(options.OPERATORS):
        yield Finding("ok", "adopt_operators", "It is set, so the job operators that it takes in defer.")
    else:
        cure = "Set [deferral] adopt_operators = * to defer those for which that is safe. `audit` lists them."
        yield Finding("note", "adopt_operators", "It is not set, so no job operator is adopted.", cure)
    if conf.getboolean("operators", "default_deferrable", fallback=False):
        yield Finding("ok", "default_deferrable", "It is on.")
    else:
        cure = (
            "[operators] default_deferrable defers operators too, so set it only once "
            "`AIRFLOW__OPERATORS__DEFAULT_DEFERRABLE=True airflow-deferral audit dags/` finds no "
            "wrong-when-deferred."
        )
        yield Finding("note", "default_deferrable", "It is off. Adoption does not need it.", cure)
    try:
        Settings.load()
    except LastingFault as fault:
        yield Finding("error", "settings", f"{fault}.", "Correct it, or remove it for the default.")
    if path := default_late_callback():
        try:
            load_callback(path)
        except Exception as error:
            message = f"[deferral] on_late_callback cannot be loaded here: {scrub(repr(error), None):.200}."
            cure = "Name a function or a notifier that workers can import, as from the plugins folder."
            yield Finding("warning", "on_late_callback", message, cure)


def private_names() -> Iterator[Finding]:
    lacking = {need: names for need in private.NEEDS if (names := private.missing(need))}
    for need, names in lacking.items():
        message = f"{', '.join(names)} cannot be found. {private.NEEDS[need].without_them}"
        yield Finding("warning", "interfaces", message, "Upgrade airflow-deferral-provider.")
    if not lacking:
        yield Finding("ok", "interfaces", "Airflow and the libraries have all that this package uses.")


def extras() -> Iterator[Finding]:
    missing = [extra for extra, modules in _EXTRAS.items() if not all(map(_is_installed, modules))]
    installed = ", ".join(extra for extra in _EXTRAS if extra not in missing) or "none"
    if missing:
        cure = f"If you need them: pip install 'airflow-deferral-provider[{','.join(missing)}]'"
        yield Finding("note", "extras", f"Installed: {installed}. Missing: {', '.join(missing)}.", cure)
    else:
        yield Finding("ok", "extras", f"Installed: {installed}.")


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:
        return False
