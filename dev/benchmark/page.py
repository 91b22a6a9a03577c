"""The Waits page with 10,000 waits: the time to its first screen, in a real browser."""

import argparse
import statistics
import time

from dev.harness import many_waits
from dev.harness.airflow import Airflow
from dev.harness.browser import logged_in
from dev.harness.servers import Postgres

from .external import DAGS
from .results import Figures, record

WAITS = 10_000
LOADS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(arguments: argparse.Namespace) -> bool:
    return record("page", _measure)


def _measure() -> Figures:
    with Postgres() as postgres, Airflow(postgres, DAGS[:1]) as airflow:
        airflow.cli(["dags", "reserialize"], ["dags", "trigger", "bench"])
        many_waits.fill(airflow, "bench", WAITS)
        airflow.start("api-server")
        seconds = []
        with logged_in(airflow) as tab:
            for _ in range(LOADS):
                tab.goto("about:blank")
                began = time.monotonic()
                tab.goto(f"{airflow.url}/deferral/")
                tab.wait_for_function("() => document.querySelector('tbody').rows.length == 50")
                seconds.append(time.monotonic() - began)
    return {"median_s": statistics.median(seconds), "longest_s": max(seconds)}
