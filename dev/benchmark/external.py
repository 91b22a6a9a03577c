"""
Waits on other DAGs: each kind of trigger in a real triggerer, and reschedule mode beside them.

- CPU covers the triggerer's supervisor and its child for one interval. That begins 45 s after all triggers
  have started, or 10 s after for those that only sleep.
- The upstream runs exist and do not change state. Afterwards one task is marked a success, and its wait must
  end.
- No wait has `failed_states` or `skipped_states`. Each of those would cost the official trigger one more call
  a check.
- Two cores cannot start 1,000 tasks a minute, so reschedule mode runs 20 waits with LocalExecutor. One round
  of pokes after the first is measured. The CPU that the scheduler, its workers, the API server and the DAG
  processor use above idle is then scaled by the number of pokes.
- No figure includes the metadata database's own CPU.
"""

import argparse
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from dev.harness.airflow import COMPONENTS, Airflow
from dev.harness.environments import ROOT
from dev.harness.servers import Postgres

from .results import Figures, record
from .scenarios import EXTERNAL_DATE, EXTERNAL_INTERVAL, UPSTREAM_DAGS, UPSTREAM_TASKS
from .triggerer import take_over

SIDES = ("idle", "ours", "adopted", "official", "reschedule")
WAITS = UPSTREAM_DAGS * UPSTREAM_TASKS
DAGS = [Path(__file__).with_name(name) for name in ("dag.py", "external_dags.py")]
ENV = {
    "PYTHONPATH": str(ROOT),
    "AIRFLOW__TRIGGERER__CAPACITY": str(WAITS),
    "AIRFLOW__TRIGGERER__MAX_TRIGGER_TO_SELECT_PER_LOOP": str(WAITS),
}
POKES = "SELECT count(*) FROM state_change WHERE state = 'up_for_reschedule'"
WOKEN = "SELECT count(*) FROM state_change WHERE dag_id = 'bench' AND state = 'scheduled'"
#: For first checks, and the log lines of starting, to be over.
SETTLE, IDLE_SETTLE = 45, 10


def add_arguments(parser: argparse.ArgumentParser, sides: tuple[str, ...] = SIDES) -> None:
    parser.add_argument("--only", nargs="+", choices=sides, default=list(sides))
    parser.add_argument("--intervals", type=int, default=1, help="how many to measure")


def run(arguments: argparse.Namespace) -> bool:
    return run_sides("external", _measure, arguments)


def run_sides(
    level: str, measure: Callable[[Postgres, str, int], Figures], arguments: argparse.Namespace
) -> bool:
    with Postgres() as postgres:
        measures = {side: partial(measure, postgres, side, arguments.intervals) for side in arguments.only}
        return all([record(f"{level}/{side}", each) for side, each in measures.items()])  # noqa: C419


def _measure(postgres: Postgres, side: str, intervals: int) -> Figures:
    with Airflow(postgres, DAGS, env=ENV) as airflow:
        airflow.cli(["dags", "reserialize"])
        return (_rescheduled if side == "reschedule" else partial(_deferred, side))(airflow, intervals)


def _deferred(side: str, airflow: Airflow, intervals: int) -> Figures:
    airflow.cli(["dags", "trigger", "bench"])
    airflow.process(
        "deferring", [sys.executable, "-m", "dev.benchmark.deferring", side, "external", "", WAITS]
    ).finish()
    # No scheduler runs, so these stay unfinished.
    airflow.trigger(*(f"upstream_{n}" for n in range(UPSTREAM_DAGS)), logical_date=EXTERNAL_DATE)
    started = take_over(airflow, WAITS, limit=240)["started"]
    time.sleep(IDLE_SETTLE if side == "idle" else SETTLE)
    cpu = cpu_within(airflow, ["triggerer"], intervals * EXTERNAL_INTERVAL)
    if started < WAITS or airflow.db.query(WOKEN) != [(0,)]:
        raise RuntimeError("Not all triggers were waiting")
    if side != "idle":
        airflow.db.query(
            "UPDATE task_instance SET state = 'success' WHERE (dag_id, task_id) = ('upstream_0', 'task_0')"
        )
        airflow.wait(lambda: airflow.db.query(WOKEN) == [(1,)], "one wait to end", 2 * EXTERNAL_INTERVAL)
    return {"cpu_per_interval": cpu / intervals}


def _rescheduled(airflow: Airflow, intervals: int) -> Figures:
    return {
        "cpu_per_interval": cpu_per_reschedule(airflow, ["rescheduled"], UPSTREAM_DAGS, intervals) * WAITS
    }


def cpu_per_reschedule(airflow: Airflow, dag_ids: list[str], waits: int, intervals: int) -> float:
    """Two cores cannot start a thousand tasks a minute, so this measures fewer and gives the cost of one."""
    components = [name for name in COMPONENTS if name != "triggerer"]
    airflow.start(*components)
    time.sleep(SETTLE)
    idle_per_second = cpu_within(airflow, components, EXTERNAL_INTERVAL / 2) / (EXTERNAL_INTERVAL / 2)

    def after(pokes: int) -> tuple[int, float]:
        """The pokes so far, once there are that many, and the CPU used above idle up to a constant."""
        limit = 3 * intervals * EXTERNAL_INTERVAL
        airflow.wait(lambda: airflow.db.query(POKES)[0][0] >= pokes, f"{pokes} pokes", limit)
        return airflow.db.query(POKES)[0][0], _cpu(airflow, components) - idle_per_second * time.monotonic()

    # The pokes come in rounds, so a window of fixed length could hold none of them.
    airflow.trigger(*dag_ids, logical_date=datetime.now(UTC))
    pokes_before, cpu_before = after(waits)
    pokes, cpu = after(pokes_before + intervals * waits)
    return (cpu - cpu_before) / (pokes - pokes_before)


def cpu_within(airflow: Airflow, components: list[str], seconds: float) -> float:
    before = _cpu(airflow, components)
    time.sleep(seconds)
    return _cpu(airflow, components) - before


def _cpu(airflow: Airflow, components: list[str]) -> float:
    """All that they have used so far, with that of their children that have ended."""
    return sum(sum(each.cpu_times()[:4]) for name in components for each in airflow.processes[name].tree())
