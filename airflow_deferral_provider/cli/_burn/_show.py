"""The report's data, for people."""

from __future__ import annotations

from typing import Any

from rich.console import RenderableType
from rich.text import Text

from airflow_deferral_provider.cli._report import counted, printable, table

TOP = 15
BAR = 40
GROUPS = {
    "by_dag": ("By DAG", {"DAG": "dag_id"}),
    "by_task": ("By task", {"DAG": "dag_id", "Task": "task_id", "Class": "operator", "Mode": "modes"}),
    "by_pool": ("By pool, in pool slots", {"Pool": "pool"}),
    "by_queue": ("By queue", {"Queue": "queue"}),
}
#: On two lines each, to leave room for the names.
FIGURES = ("Tries", "Slot-hours\nwaiting", "Deferral\ngives back", "Task\nstarts", "If\ndeferred")


def parts(data: dict[str, Any], is_worth_it: bool) -> list[RenderableType]:
    since, until = (data[edge][:16].replace("T", " ") for edge in ("since", "until"))
    heading = printable(f"Airflow {data['airflow_version']}, {since} to {until} UTC\n")
    notes = [printable(f"Note: {note}") for note in data["notes"]]
    if not data["total"]["tries"]:
        hint = "Name those whose class does not end in Sensor with --sensor."
        return [heading, f"No sensor held a slot in this period. {hint}", *_jobs(data), *notes]
    tables = [_ranking(data[key], *layout) for key, layout in GROUPS.items()]
    busy = [row for row in data["by_hour"] if round(row["waiting_slots"], 2) or round(row["other_slots"], 2)]
    tables += [_chart(busy)] if busy else []
    verdict = (
        [] if is_worth_it else ["The gain is within --allow-hours and --allow-starts, so it is no finding."]
    )
    return [heading, *tables, _workers(data), *_summary(data), *verdict, *_jobs(data), *notes]


def _jobs(data: dict[str, Any]) -> list[RenderableType]:
    total, (_, columns) = data["jobs"]["total"], GROUPS["by_task"]
    if not total["tries"]:
        return []
    summary = (
        f"Job operators held {_waiting(total)} slot-hours, and deferring them all would give back an "
        f"estimated {_hours(total['give_back_hours'])}. `airflow-deferral audit` says which can be adopted."
    )
    return ["", _ranking(data["jobs"]["by_task"], "Job operators", columns), summary]


def _hours(hours: float) -> str:
    return f"{hours:.4f}" if 0 < hours < 0.05 else f"{hours:,.2f}"


def _waiting(row: dict[str, Any]) -> str:
    return ("~" if row["estimated_hours"] else "") + _hours(row["waiting_hours"])


def _ranking(rows: list[dict[str, Any]], title: str, columns: dict[str, str]) -> RenderableType:
    return table(
        title + (f" (top {TOP} of {len(rows)}; --json has all)" if len(rows) > TOP else ""),
        [*columns, *FIGURES],
        (
            [
                *(", ".join(row[key]) if key == "modes" else row[key] for key in columns.values()),
                row["tries"],
                _waiting(row),
                _hours(row["give_back_hours"]),
                f"{row['starts']:,}",
                f"{row['starts_if_deferred']:,}",
            ]
            for row in rows[:TOP]
        ),
    )


def _chart(hours: list[dict[str, Any]]) -> RenderableType:
    scale = BAR / max(row["waiting_slots"] + row["other_slots"] for row in hours)
    return table(
        "Mean slots held by hour of day",
        ["UTC", "Waiting", "Other", "# waiting, . other tasks"],
        (
            [
                f"{row['hour']:02}:00",
                f"{row['waiting_slots']:.2f}",
                f"{row['other_slots']:.2f}",
                Text.assemble(
                    ("#" * round(row["waiting_slots"] * scale), "red"),
                    ("." * round(row["other_slots"] * scale), "green"),
                ),
            ]
            for row in hours
        ),
    )


def _workers(data: dict[str, Any]) -> RenderableType:
    cases = {"With the waits": "", "Waits deferred": "_if_deferred", "Without the waits": "_without_waits"}
    return table(
        f"Peak workers (and tasks) at concurrency {data['worker_concurrency']}, estimated",
        ["Queue", *cases],
        (
            [row["queue"], *(f"{row['peak_workers' + c]} ({row['peak_tasks' + c]})" for c in cases.values())]
            for row in data["workers"]
        ),
    )


def _summary(data: dict[str, Any]) -> list[str]:
    total, short = data["total"], data["short_run"]
    source = "the median in this history" if short["measured"] else "assumed: this history has none"
    lines = [
        f"Sensors held {_waiting(total)} of {_hours(total['all_tasks_hours'])} slot-hours "
        f"({total['waiting_hours'] / total['all_tasks_hours']:.0%}).",
        f"Deferral would give back an estimated {_hours(total['give_back_hours'])}, after the two runs "
        f"that each wait still needs ({short['seconds']:.1f} s each, {source}).",
        f"Sensors took {counted(total['starts'], 'task start')}, and would take "
        f"{total['starts_if_deferred']:,} if all were deferred.",
    ]
    if total["estimated_hours"]:
        lines.append(
            f"~ marks an estimate: for {_hours(total['estimated_hours'])} slot-hours, the event log does not "
            "say when the task took or left its slot. Airflow records both from 3.2."
        )
    return lines
