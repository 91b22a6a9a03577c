"""The demo's live table, and its verdict."""

from collections import Counter
from dataclasses import dataclass

from rich.table import Table

from dev.harness.airflow import Airflow, Run
from dev.harness.metadata import FINISHED, Task

SLOTS = 16
COLOURS = {"running": "yellow", "deferred": "magenta", "success": "green", "skipped": "cyan", "failed": "red"}


@dataclass(frozen=True)
class Row:
    """The tasks of a run whose ids start with `prefix`, and the states that they should go through."""

    run: Run
    prefix: str
    expected: list[str]
    label: str

    def tasks(self) -> list[Task]:
        return [task for task in self.run.tasks() if task.task_id.startswith(self.prefix)]

    def as_expected(self, tasks: list[Task]) -> bool:
        return bool(tasks) and all(task.history == self.expected for task in tasks)

    def cells(self) -> list[str]:
        tasks = self.tasks()
        histories = Counter(" → ".join(map(_coloured, task.history)) or task.state or "" for task in tasks)
        ended = tasks and all(task.state in FINISHED for task in tasks)
        return [
            self.label + (f" ({len(tasks)})" if len(tasks) > 1 else ""),
            "\n".join(f"{text} ({n})" if len(histories) > 1 else text for text, n in histories.items()),
            str(sum(task.state in ("queued", "running") for task in tasks)),
            "" if not ended else "[green]yes[/]" if self.as_expected(tasks) else "[red]NO[/]",
        ]


class Board:
    def __init__(self, airflow: Airflow) -> None:
        self.airflow = airflow
        self.rows: list[Row] = []

    def add(self, run: Run, prefix: str, expected: list[str], label: str = "") -> None:
        self.rows.append(Row(run, prefix, expected, label or run.dag_id))

    def all_as_expected(self) -> bool:
        return all(row.as_expected(row.tasks()) for row in self.rows)

    def __rich__(self) -> Table:
        caption = f"Worker slots in use: {self.airflow.db.slots_in_use()} of {SLOTS}"
        table = Table("DAG", "States", "Slots", "OK", caption=caption, box=None, header_style="underline")
        for row in self.rows:
            table.add_row(*row.cells())
        return table


def _coloured(state: str) -> str:
    return f"[{COLOURS.get(state, 'default')}]{state}[/]"
