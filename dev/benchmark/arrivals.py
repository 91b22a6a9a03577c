"""How many asset events a second a real triggerer stores, for new files and for a bare trigger."""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

from dev.harness.airflow import Airflow
from dev.harness.environments import ROOT
from dev.harness.servers import Postgres

from .results import Figures, record

EVENTS = "SELECT count(*), count(DISTINCT extra::text) FROM asset_event"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rate", type=int, default=100, help="arrivals a second")
    parser.add_argument("--seconds", type=int, default=40)


def run(arguments: argparse.Namespace) -> bool:
    with Postgres() as postgres:
        passed = [
            record(f"arrivals/{side}", partial(_measure, postgres, side, arguments))
            for side in ("bare", "files")
        ]
    return all(passed)


def _measure(postgres: Postgres, side: str, arguments: argparse.Namespace) -> Figures:
    rate, seconds = arguments.rate, arguments.seconds
    with tempfile.TemporaryDirectory() as folder:
        env = {"PYTHONPATH": str(ROOT), "BENCH_SIDE": side, "BENCH_FILES": folder, "BENCH_RATE": str(rate)}
        connections = {"fs_default": {"conn_type": "fs", "extra": {"path": folder}}}
        with Airflow(postgres, [Path(__file__).with_name("arrivals_dag.py")], connections, env) as airflow:
            airflow.cli(["dags", "reserialize"])
            airflow.start("triggerer")
            ready = "SELECT count(*) FROM asset_state_store" if side == "files" else EVENTS
            airflow.wait(lambda: airflow.db.query(ready)[0][0], "the watcher's first check")
            before, began = airflow.db.query(EVENTS)[0][0], time.monotonic()
            for number in range(rate * seconds):
                time.sleep(max(began + number / rate - time.monotonic(), 0))
                Path(folder, f"{number}.csv").touch()
            figures = {"stored_per_second": (airflow.db.query(EVENTS)[0][0] - before) / seconds}
            if side == "files":
                airflow.wait(
                    lambda: airflow.db.query(EVENTS)[0][1] == rate * seconds, "an event for each file"
                )
                figures["caught_up_after_s"] = time.monotonic() - began - seconds
                figures["repeated"] = airflow.db.query(EVENTS)[0][0] - rate * seconds
            return figures
