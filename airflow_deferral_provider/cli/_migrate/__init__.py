"""``migrate``: moves DAG files from the official sensors to this provider's, and accounts for the rest."""

from __future__ import annotations

import argparse
import importlib.util
from pathlib import Path

from rich.progress import Progress

from airflow_deferral_provider.cli._migrate import output
from airflow_deferral_provider.cli._report import Misuse, Report


def run(arguments: argparse.Namespace, progress: Progress) -> Report:
    root = Path(arguments.dags_folder)
    if not root.exists():
        raise Misuse(f"{root} does not exist")
    if importlib.util.find_spec("libcst") is None:
        raise Misuse("migrate needs LibCST: pip install 'airflow-deferral-provider[cli]'")
    from airflow_deferral_provider.cli._migrate.folder import Migration

    migration = Migration(root, arguments)
    migration.run(progress)
    parts = list(output.parts(migration.data, len(migration.paths)))
    return Report(migration.data, parts, has_findings=not migration.is_finished)
