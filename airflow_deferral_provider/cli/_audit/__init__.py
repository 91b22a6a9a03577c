"""``airflow-deferral audit``: loads the DAGs and applies the rules."""

from __future__ import annotations

import argparse
import importlib
import os

from rich.progress import Progress

from airflow_deferral_provider.cli._report import Misuse, Report


def run(arguments: argparse.Namespace, progress: Progress) -> Report:
    if not os.path.exists(arguments.dags_folder):
        raise Misuse(f"{arguments.dags_folder} does not exist")
    try:
        importlib.import_module("sqlglot")
    except ImportError:
        raise Misuse("audit needs sqlglot: pip install 'airflow-deferral-provider[cli]'") from None

    from airflow_deferral_provider.cli._audit.ignores import Ignores

    ignores = Ignores(arguments.ignore or [])
    pools = dict(map(_pool, arguments.pool or []))

    # These import Airflow, which takes seconds that a typing mistake should not cost.
    from airflow_deferral_provider.cli._audit import (
        clock,
        deadlock,
        external,
        jobs,
        load,
        output,
        slots,
        sql,
        waits,
        wrong_deferral,
    )
    from airflow_deferral_provider.cli._audit.offline import offline
    from airflow_deferral_provider.cli._audit.tasks import waiting_tasks

    with offline():
        folder = load.load(arguments.dags_folder, progress)
        tasks, unjudged = waiting_tasks(folder)
        ignored = {task: ignores.rules_for(task) for task in tasks}
        sensors = [task for task in tasks if task.is_sensor]
        findings = [finding for task in tasks for finding in jobs.check(task)]
        for check in (slots.check, waits.check, sql.check, clock.check):
            findings += [finding for task in sensors for finding in check(task)]
        findings += [finding for task in tasks for finding in wrong_deferral.check(task, folder)]
        findings += external.check(sensors, folder, unjudged)
        counted = [task for task in sensors if "deadlock" not in ignored[task]]
        findings += deadlock.check(counted, pools, folder)
    kept = [finding for finding in findings if finding.rule not in ignored[finding.task]]
    return output.report(folder, kept, len(findings) - len(kept), unjudged, show_all=arguments.all)


def _pool(text: str) -> tuple[str, int]:
    name, _, slots = text.rpartition("=")
    if not name or not (slots.isdecimal() or slots == "-1"):
        raise Misuse(f"--pool takes NAME=SLOTS, such as sensors=8, not {text!r}")
    return name, int(slots)
