"""The Waits page with 100,000 waits: what a page costs the API server, alone and with many viewers."""

import argparse
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import requests

from dev.harness import many_waits
from dev.harness.airflow import Airflow
from dev.harness.servers import Postgres

from .external import DAGS
from .results import Figures, record

WAITS = 100_000
VIEWERS = 16
#: As the page does.
REFRESH = 10.0
#: So many waits get a new answer between two refreshes.
CHANGES = 300
VIEWS = {"list": {}, "search": {"search": "table_007 matches"}, "groups": {"group": "true"}}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(arguments: argparse.Namespace) -> bool:
    return record("page", _measure)


class Server:
    def __init__(self, airflow: Airflow) -> None:
        self.airflow = airflow
        account = {"username": airflow.login, "password": airflow.password}
        self.token = requests.post(f"{airflow.url}/auth/token", json=account, timeout=60).json()[
            "access_token"
        ]
        self.processes = airflow.processes["api-server"].tree()

    def seconds_for(self, path: str, **query: str) -> float:
        headers, began = {"Authorization": f"Bearer {self.token}"}, time.monotonic()
        requests.get(f"{self.airflow.url}/{path}", query, headers=headers, timeout=120).raise_for_status()
        return time.monotonic() - began

    def page(self, **query: str) -> float:
        return self.seconds_for("deferral/api/waits", **query)

    def cpu(self) -> float:
        return sum(sum(each.cpu_times()[:2]) for each in self.processes)

    def mib(self, field: str) -> float:
        return sum(_kib(each, field) for each in self.processes) / 1024


def _kib(process: psutil.Process, field: str) -> int:
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field))


def _measure() -> Figures:
    with Postgres() as postgres, Airflow(postgres, DAGS[:1]) as airflow:
        airflow.cli(["dags", "reserialize"], ["dags", "trigger", "bench"])
        airflow.start("api-server")
        server = Server(airflow)
        server.page()  # which imports the page's code
        before = server.mib("VmRSS")
        many_waits.fill(airflow, "bench", WAITS)
        time.sleep(REFRESH)
        figures = {"first_s": server.page()}
        for name, query in VIEWS.items():
            seconds, cpu = [], server.cpu()
            for _ in range(3):
                _let_time_pass(airflow)
                seconds.append(server.page(**query))
            figures |= {f"{name}_s": statistics.median(seconds), f"{name}_cpu_s": (server.cpu() - cpu) / 3}
        return figures | _with_many_viewers(server) | {"mib": server.mib("VmHWM") - before}


def _let_time_pass(airflow: Airflow) -> None:
    airflow.db.query(f"UPDATE xcom SET timestamp = now() WHERE random() < {CHANGES / WAITS}")
    time.sleep(REFRESH)


def _with_many_viewers(server: Server) -> Figures:
    pages, checks, is_over = [], [], threading.Event()

    def view(number: int) -> None:
        time.sleep(number * REFRESH / VIEWERS)
        while not is_over.is_set():
            pages.append(server.page())
            is_over.wait(REFRESH)

    def check_health() -> None:
        while not is_over.wait(0.2):
            checks.append(server.seconds_for("api/v2/monitor/health"))

    with ThreadPoolExecutor(VIEWERS + 1) as pool:
        running = [pool.submit(check_health), *(pool.submit(view, number) for number in range(VIEWERS))]
        for _ in range(4):
            _let_time_pass(server.airflow)
        is_over.set()
    for each in running:
        each.result()
    return {"crowd_s": statistics.median(pages), "crowd_longest_s": max(pages), "health_s": max(checks)}
