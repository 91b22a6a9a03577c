"""
The time from the data's arrival to the start of the downstream task, on a whole Airflow.

- A scheduler with LocalExecutor, an API server, a DAG processor and a triggerer run with the settings of
  `dev/harness/airflow.py`. One way of waiting is measured at a time.
- Five sensors wait, and each has a task downstream. Their data arrives 6 s apart, so the arrivals fall evenly
  over the interval, and each finds the machine nearly at rest. The first comes 12 s after all five have begun
  to wait.
- The interval is 10 s because a shorter reschedule can fail a task, as `min_deferral` explains.
- The delay ends when the database records the downstream task as running.
"""

import argparse
import secrets
import statistics
import time
from functools import partial
from pathlib import Path

from dev.harness.airflow import Airflow
from dev.harness.environments import ROOT

from .backends import Backends
from .results import Figures, record
from .scenarios import LATENCY_INTERVAL, LATENCY_WAITS

SIDES = {
    "poke": "Official `S3KeySensor`, poke mode",
    "reschedule": "Official `S3KeySensor`, reschedule mode",
    "official": "Official `S3KeySensor`, deferred",
    "adopted": "**Official `S3KeySensor`, adopted**",
    "ours": "**Our `S3KeySensor`, deferred**",
    "push": "**Our `FileSensor`, deferred**, which is told of the arrival",
}
WAITING = {"poke": "running", "reschedule": "up_for_reschedule"}
#: For triggers to start, and for the shortest deferral to be over.
SETTLE = 12
#: Between two arrivals. They then fall on each fifth of an interval, and find the machine nearly at rest.
GAP = 3 * LATENCY_INTERVAL / LATENCY_WAITS
STARTS = """
SELECT extract(epoch FROM at)::float FROM state_change
WHERE dag_id = %s AND task_id LIKE 'after%%' AND state = 'running' ORDER BY task_id
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", choices=SIDES, default=list(SIDES))


def run(arguments: argparse.Namespace) -> bool:
    run_name = secrets.token_hex(4)
    env = {"PYTHONPATH": str(ROOT), "BENCH_RUN": run_name}
    env |= {"AIRFLOW__DEFERRAL__ADOPT_SENSORS": "*", "AIRFLOW__DEFERRAL__ADOPT_DAGS": "adopted"}
    dags = [Path(__file__).with_name("latency_dags.py")]
    with Backends() as backends, Airflow(backends.postgres, dags, env=env) as airflow:
        airflow.store_connections(
            {"aws_default": backends.connection("s3-prefix"), "fs_default": backends.connection("files")}
        )
        airflow.start()
        passed = [
            record(f"latency/{side}", partial(_measure, airflow, backends, side, side + run_name))
            for side in arguments.only
        ]
    return all(passed)


def _measure(airflow: Airflow, backends: Backends, side: str, run_name: str) -> Figures:
    dag_run = airflow.trigger(side)[side]
    dag_run.wait(WAITING.get(side, "deferred"), *(f"wait_{index}" for index in range(LATENCY_WAITS)))
    began, arrivals = time.time() + SETTLE, []
    for index in range(LATENCY_WAITS):
        time.sleep(max(began + index * GAP - time.time(), 0))
        backends.meet("files" if side == "push" else "s3-prefix", run_name, [index])
        arrivals.append(time.time())
    if dag_run.finish() != "success":
        raise RuntimeError(f"The run has failed.\n{dag_run.tasks()}")
    starts = airflow.db.query(STARTS, [side])
    delays = [start - arrival for (start,), arrival in zip(starts, arrivals, strict=True)]
    return {"mean_s": statistics.mean(delays), "longest_s": max(delays)}
