"""
A user's own sensor: in a real triggerer's helper processes, and in reschedule mode.

- CPU and memory (the proportional set size) cover the triggerer and its helpers, above those of 1,000
  triggers that only sleep. The measurement lasts 60 s, and begins 60 s after every wait has had its first
  poke.
- Reschedule mode runs 20 waits of the same sensor, and is measured as it is for other DAGs.
"""

import argparse
import itertools
import shutil
import sys
import time
from pathlib import Path

from dev.harness.airflow import Airflow
from dev.harness.servers import Postgres, Redis

from . import external
from .external import IDLE_SETTLE, WOKEN, cpu_within
from .results import Figures
from .scenarios import EXTERNAL_DATE, EXTERNAL_INTERVAL, HELPER_FILES, HELPER_TASKS
from .triggerer import take_over

SIDES = ("idle", "ours", "reschedule")
WAITS = HELPER_FILES * HELPER_TASKS
RESCHEDULED_FILES = 4
POKE_SECONDS = 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    external.add_arguments(parser, SIDES)


def run(arguments: argparse.Namespace) -> bool:
    return external.run_sides("helpers", _measure, arguments)


def _measure(postgres: Postgres, side: str, intervals: int) -> Figures:
    env = external.ENV | {
        "BENCH_POKE_SECONDS": str(POKE_SECONDS),
        "AIRFLOW__DEFERRAL__ADOPT_SENSORS": "" if side == "reschedule" else "*",
    }
    with Redis() as redis, Airflow(postgres, [Path(__file__).with_name("dag.py")], env=env) as airflow:
        airflow.store_connections({"redis_default": redis.connection()})
        if side == "reschedule":
            return _rescheduled(airflow, intervals)
        return _deferred(side, airflow, redis, intervals)


def _copy_dags(airflow: Airflow, count: int) -> list[str]:
    names = [f"exports_{number}" for number in range(count)]
    for name in names:
        shutil.copy(Path(__file__).with_name("helpers_dag.py"), airflow.home / "dags" / f"{name}.py")
    return names


def _deferred(side: str, airflow: Airflow, redis: Redis, intervals: int) -> Figures:
    airflow.cli(["dags", "reserialize"], ["dags", "trigger", "bench"])
    _copy_dags(airflow, HELPER_FILES)
    command = [sys.executable, "-m", "dev.benchmark.deferring", side, "helpers", "", WAITS]
    airflow.process("deferring", command).finish()
    if take_over(airflow, WAITS, limit=240)["started"] < WAITS:
        raise RuntimeError("Not all triggers were waiting")
    client = redis.client()
    if side == "ours":
        airflow.wait(lambda: len(client.keys("pokes/*")) == WAITS, "a first poke of every wait", 300)
    time.sleep(EXTERNAL_INTERVAL if side == "ours" else IDLE_SETTLE)
    began = time.time()
    cpu = cpu_within(airflow, ["triggerer"], intervals * EXTERNAL_INTERVAL)
    ended = time.time()
    memory = sum(process.memory_full_info().pss for process in airflow.processes["triggerer"].tree())
    figures = {"cpu_per_interval": cpu / intervals, "mib": memory / 2**20}
    if side == "idle":
        return figures

    times = [[float(at) for at in client.lrange(key, 0, -1)] for key in client.keys("pokes/*")]
    gaps = [
        later - earlier
        for pokes in times
        for earlier, later in itertools.pairwise([*pokes, ended])
        if later > began
    ]
    client.set(f"exports_0/wait_0/{EXTERNAL_DATE.date()}", 1)
    airflow.wait(lambda: airflow.db.query(WOKEN) == [(1,)], "one wait to end", 2 * EXTERNAL_INTERVAL)
    pokes = sum(began <= at < ended for at in itertools.chain(*times))
    return figures | {"pokes_per_interval": pokes / intervals, "longest_gap_s": max(gaps)}


def _rescheduled(airflow: Airflow, intervals: int) -> Figures:
    names = _copy_dags(airflow, RESCHEDULED_FILES)
    airflow.cli(["dags", "reserialize"])
    waits = RESCHEDULED_FILES * HELPER_TASKS
    return {"cpu_per_poke": external.cpu_per_reschedule(airflow, names, waits, intervals)}
