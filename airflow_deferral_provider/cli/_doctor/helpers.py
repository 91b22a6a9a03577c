"""Starts a helper process as the triggerer would, and has it load the DAG files on this machine."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import airflow_deferral_provider
from airflow_deferral_provider._airflow.dag_files import DagFile
from airflow_deferral_provider._airflow.deployment import parsed_files
from airflow_deferral_provider._checks import blocking
from airflow_deferral_provider._checks.faults import Reported, fault_of
from airflow_deferral_provider._contract.answer import Fault
from airflow_deferral_provider._triggerer.helpers.source import HelperSource
from airflow_deferral_provider.cli._doctor.finding import Finding
from airflow_deferral_provider.cli._report import counted
from airflow_deferral_provider.sources import Answer, Condition, LastingFault, PassingFault

if TYPE_CHECKING:
    from rich.progress import Progress

#: It has no DAGs and is sure to be here, so it shows whether a helper starts at all.
_ANY_FILE = DagFile(None, None, airflow_deferral_provider.__file__)
_MAX_NAMED = 3
_WHO_NEEDS_THEM = (
    "Sensors that run their own code need them. This package's sensors, and the official ones that "
    "it can watch for, do not."
)


def examine(progress: Progress) -> Iterator[Finding]:
    files: list[DagFile] = []
    with suppress(Exception):  # another check reports a database that cannot be read
        files = parsed_files()
    condition = {"files": progress.track(files, description="Loading DAG files")}
    try:
        faults = blocking.check(_Loader, None, condition).details
    except (LastingFault, PassingFault) as fault:
        cure = "Until that is mended, workers run the pokes that helpers would."
        yield Finding("error", "helpers", f"No helper process works here: {fault}.", cure)
        return
    for cure in dict.fromkeys(fault.cure for fault in faults):
        causes = [fault.message for fault in faults if fault.cure == cure]
        named = "; ".join(causes[:_MAX_NAMED])
        message = f"A helper process cannot load {len(causes)} of {len(files)} DAG files here: {named}."
        yield Finding("warning", "helpers", f"{message} {_WHO_NEEDS_THEM}", cure or "")
    if not faults:
        known = counted(len(files), "DAG file")
        yield Finding("ok", "helpers", f"A helper starts here, and loads the {known} that Airflow knows.")


class _Loader(HelperSource):
    async def check(self, condition: Condition) -> Answer:
        await self.load(_ANY_FILE)
        faults: list[Fault] = []
        for file in condition["files"]:
            try:
                await self.load(file)
            except (Reported, LastingFault) as error:
                faults.append(fault_of(error))
        return Answer.found(details=faults)
