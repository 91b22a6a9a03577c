"""
A real `airflow triggerer`, with its connections in the metadata database.

- Triggers and deferred task instances are inserted in bulk, and no scheduler runs. `[triggerer] capacity` and
  `max_trigger_to_select_per_loop` equal the number of waits, so the triggerer takes all of them over at once.
- The idle triggers sleep and never wake. An adopted side has the trigger that a worker builds for the
  unedited official sensor.
- Each of our triggers knows its worker's answer, as one that a sensor has built does. The measurement is
  therefore that of a takeover, and the command counts the statuses that are written again in it.
- An official trigger counts as started once it has connected to its server. An official side gets 120 s for
  that, and 120 s to wake its tasks. The table says "never" if that was not enough.
- Memory (the proportional set size) and CPU cover the supervisor and its child. They are measured over 30 s,
  which begin 10 s after the last trigger has started.
- Look-ups are the scans of the `connection` table up to the end of those 30 s. Log lines are those of the
  triggerer and of every trigger.
"""

import argparse
import json
import math
import secrets
import statistics
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import psutil

from dev.harness.airflow import Airflow
from dev.harness.environments import ROOT
from dev.harness.proxy import Proxy

from .backends import Backends
from .results import Figures, progress, record
from .scenarios import INTERVAL

SIDES = {
    "idle": ("idle", "idle"),
    "s3": ("ours", "s3-prefix"),
    "audit": ("ours", "audit"),
    "official-s3": ("official", "s3-prefix"),
    "official-sql": ("official", "sql"),
}
SAMPLES = 5
#: The official sides get this many times fewer waits, or they would take many minutes to start.
OFFICIAL_SHARE = 50
WOKEN = "SELECT map_index, extract(epoch FROM at)::float FROM state_change WHERE state = 'scheduled'"
EVENTS = "SELECT map_index, next_kwargs::text FROM task_instance WHERE state <> 'deferred'"
STATUS_WRITES = "SELECT count(*) FROM xcom WHERE key = 'deferral_update'"
LOOK_UPS = "SELECT seq_scan + idx_scan FROM pg_stat_user_tables WHERE relname = 'connection'"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--waits", type=int, default=10_000, help="the official sides get a fiftieth")
    parser.add_argument("--window", type=float, default=30, help="seconds to measure")
    parser.add_argument("--limit", type=float, default=120, help="seconds for each step of an official side")


def run(arguments: argparse.Namespace) -> bool:
    passed = []
    with Backends() as backends:
        for name in arguments.only:
            side, scenario = SIDES[name]
            waits = arguments.waits // OFFICIAL_SHARE if side == "official" else arguments.waits
            measure = partial(measure_one, backends, side, scenario, waits, arguments)
            passed.append(record(f"triggerer/{name}/{waits}", measure, ours=side != "official"))
    return all(passed)


def measure_one(
    backends: Backends, side: str, scenario: str, waits: int, arguments: argparse.Namespace
) -> Figures:
    run, limit = secrets.token_hex(4), arguments.limit if side == "official" else 240
    env = {
        "PYTHONPATH": str(ROOT),
        "AIRFLOW__TRIGGERER__CAPACITY": str(waits),
        "AIRFLOW__TRIGGERER__MAX_TRIGGER_TO_SELECT_PER_LOOP": str(waits),
    }
    with ExitStack() as stack:
        airflow = stack.enter_context(
            Airflow(backends.postgres, [Path(__file__).with_name("dag.py")], env=env)
        )
        # An official trigger has started once it has connected, which is long after Airflow has begun it.
        proxy = stack.enter_context(Proxy(backends.server(scenario).port)) if side == "official" else None
        airflow.cli(["dags", "reserialize"], ["dags", "trigger", "bench"])
        connection = json.dumps(backends.connection(scenario, proxy and proxy.port))
        command = [sys.executable, "-m", "dev.benchmark.deferring", side, scenario, run, waits, connection]
        airflow.process("deferring", command).finish()

        def meet(indexes: range, pause: float = 0.0) -> list[float | None]:
            """Seconds until each task was scheduled again, or None if that did not happen in time."""
            met: dict[int, float] = {}
            for part in [[index] for index in indexes] if pause else [indexes]:
                backends.meet(scenario, run, part)
                met |= dict.fromkeys(part, time.time())
                time.sleep(pause)
            with suppress(TimeoutError):
                airflow.wait(lambda: met.keys() <= dict(airflow.db.query(WOKEN)).keys(), "wake-ups", limit)
            woken = dict(airflow.db.query(WOKEN))
            return [woken[index] - at if index in woken else None for index, at in met.items()]

        figures = take_over(airflow, waits, limit, proxy)
        progress(f"  {figures['started']} triggers have started")
        # The window is that of a takeover, in which no status must be written again.
        time.sleep(2 * INTERVAL)
        figures |= _window(airflow, arguments.window)
        figures["look_ups"] = airflow.db.query(LOOK_UPS)[0][0] - figures.pop("scans_before")
        figures["status_writes"] = airflow.db.query(STATUS_WRITES)[0][0]
        progress(f"  {figures['mib']:.0f} MiB, {figures['cpu_per_minute']:.1f} CPU-seconds a minute")
        if side == "idle":
            return figures

        # Spread over an interval, so that one of them has only just missed a check.
        samples, burst = range(waits - SAMPLES, waits), range(waits // 5)
        figures |= _delays("wake", meet(samples, pause=INTERVAL / SAMPLES))
        if side != "official":
            figures |= _delays("burst", meet(burst))
            for index, event in airflow.db.query(EVENTS):
                if ('"found"' if side == "ours" else '"saw"') not in event or not (
                    index in samples or index in burst
                ):
                    raise RuntimeError(f"Wait {index} ended with {event[:500]}")
        return figures


def take_over(airflow: Airflow, waits: int, limit: float, proxy: Proxy | None = None) -> Figures:
    scans = airflow.db.query(LOOK_UPS)[0][0]
    airflow.start("triggerer")
    began, started = time.monotonic(), 0
    # Airflow opens a trigger's log when it starts the trigger.
    while started < waits and time.monotonic() - began < limit:
        time.sleep(2)
        airflow.processes["triggerer"].assert_running()
        if proxy:
            started = min(proxy.connections, waits)
        elif _open_files(airflow) >= waits:  # which is far cheaper to count
            started = len(_trigger_logs(airflow))
    took = time.monotonic() - began if started == waits else math.inf
    return {"started": started, "takeover_s": took, "scans_before": scans}


def _window(airflow: Airflow, seconds: float) -> Figures:
    processes = airflow.processes["triggerer"].tree()

    def cpu() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    lines, before = _log_lines(airflow), cpu()
    time.sleep(seconds)
    return {
        "cpu_per_minute": (cpu() - before) * 60 / seconds,
        # The proportional size counts once what the supervisor and its child share.
        "mib": sum(process.memory_full_info().pss for process in processes) / 2**20,
        "fds": _open_files(airflow),
        "lines_per_minute": (_log_lines(airflow) - lines) * 60 / seconds,
    }


def _delays(name: str, delays: list[float | None]) -> Figures:
    """A task that never woke counts as later than all that did."""
    ordered = sorted(math.inf if delay is None else delay for delay in delays)
    return {
        f"{name}_median_s": statistics.median(ordered),
        f"{name}_max_s": ordered[-1],
    }


def _open_files(airflow: Airflow) -> int:
    counts = [0]
    for process in airflow.processes["triggerer"].tree():
        with suppress(psutil.NoSuchProcess):
            counts.append(process.num_fds())
    return max(counts)


def _trigger_logs(airflow: Airflow) -> list[Path]:
    return list(airflow.home.glob("logs/dag_id=*/*/*/*/*.trigger.*.log"))


def _log_lines(airflow: Airflow) -> int:
    logs = [airflow.processes["triggerer"].log, *_trigger_logs(airflow)]
    return sum(log.read_bytes().count(b"\n") for log in logs)
