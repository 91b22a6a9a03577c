"""``doctor``: is this deployment ready to defer?"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from rich.text import Text

from airflow_deferral_provider.cli._doctor import connections, deployment, helpers, page
from airflow_deferral_provider.cli._report import Report, counted, table

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.progress import Progress

_COLOURS = {"ok": "green", "note": "cyan", "warning": "yellow", "error": "bold red"}


def run(arguments: argparse.Namespace, progress: Progress) -> Report:
    findings = [*deployment.triggerers(), *deployment.settings(), *deployment.extras()]
    findings += [*deployment.private_names(), *page.examine()]
    if not any(finding.check == "settings" for finding in findings):  # a helper needs them
        findings += helpers.examine(progress)
    for conn_id in progress.track(arguments.conn_id or [], description="Opening connections"):
        findings.append(connections.examine(conn_id))
    problems = sum(finding.level in ("warning", "error") for finding in findings)
    rows = [(Text(f.level, _COLOURS[f.level]), f.check, f.message, f.cure) for f in findings]
    verdict = f"Found {counted(problems, 'problem')}." if problems else "This deployment is ready to defer."
    parts: list[RenderableType] = [table("Deferral", ["", "Check", "Finding", "Cure"], rows), verdict]
    return Report({"findings": [finding._asdict() for finding in findings]}, parts, problems > 0)
