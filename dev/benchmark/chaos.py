"""Mixed waits on two real triggerers, through outages and failovers: how many are lost, wrong or late."""

import argparse
import json
import math
import random
import secrets
import statistics
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from dev.harness.airflow import Airflow
from dev.harness.environments import ROOT
from dev.harness.proxy import Proxy
from dev.harness.servers import Postgres

from . import faults
from .backends import Backends
from .results import progress
from .scenarios import target
from .triggerer import EVENTS, WOKEN

# In the order in which `triggers.build` deals them out. That module would import Airflow here.
MIXED = ("s3-prefix", "audit", "sql", "redis", "files")
READER = {"login": "chaos_reader", "password": "first-s3cret-pw"}
FAULT_SECONDS, CALM_SECONDS = 8, 8
# A wait may sit out a fault and then 30 s of backoff, or 30 s until a dead triggerer is noticed.
LATE_AFTER, LOST_AFTER = 60, 90


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--waits", type=int, default=1000)


def run(arguments: argparse.Namespace) -> bool:
    with ExitStack() as stack:
        backends = stack.enter_context(Backends())
        servers = (backends.minio, backends.postgres, backends.redis)
        proxies = {server: stack.enter_context(Proxy(server.port)) for server in servers}
        env = {
            "PYTHONPATH": str(ROOT),
            "BENCH_FILES": str(backends.folder),
            "AIRFLOW__TRIGGERER__CAPACITY": str(arguments.waits),
            "AIRFLOW__TRIGGERER__MAX_TRIGGER_TO_SELECT_PER_LOOP": str(arguments.waits),
        }
        # The metadata database is on a server of its own, which no fault touches.
        metadata = stack.enter_context(Postgres())
        airflow = stack.enter_context(Airflow(metadata, [Path(__file__).with_name("dag.py")], env=env))
        waits = Waits(backends, arguments.waits)
        _connect(airflow, backends, {server.port: proxy.port for server, proxy in proxies.items()})
        _defer(airflow, waits)

        schedule = {
            "servers killed": faults.killed(*servers),
            "servers hang": faults.failing("hang", *proxies.values()),
            "kill -9 of a triggerer": faults.killed_triggerer(airflow, "triggerer:a"),
            "replies reset half-way": faults.failing("reset", *proxies.values()),
            "S3 answers 503": faults.failing("throttle", proxies[backends.minio]),
            "database password rotated": faults.rotated_password(airflow, backends.postgres, READER["login"]),
            "SIGTERM of a triggerer": faults.terminated_triggerer(airflow, "triggerer:b"),
        }
        per_second = math.ceil(len(waits.to_meet) / len(schedule) / (FAULT_SECONDS + CALM_SECONDS))
        began = {}
        for name, fault in schedule.items():
            began[name] = time.time()
            progress(f"{name}: {len(waits.met)} met, triggerers hold {airflow.db.triggers_held()}")
            with fault:
                waits.keep_meeting(per_second, FAULT_SECONDS)
            waits.keep_meeting(per_second, CALM_SECONDS)
        waits.meet(len(waits.to_meet))
        with suppress(TimeoutError):
            airflow.wait(
                lambda: waits.met.keys() <= dict(airflow.db.query(WOKEN)).keys(), "events", LOST_AFTER
            )
        return _report(airflow, waits, began)


class Waits:
    """Meets conditions in a fixed random order. A tenth are never met, and must never fire."""

    def __init__(self, backends: Backends, count: int) -> None:
        self.backends, self.count, self.run = backends, count, secrets.token_hex(4)
        self.to_meet = random.Random(0).sample(range(count), count - count // 10)
        self.met: dict[int, float] = {}

    def meet(self, count: int) -> None:
        for scenario in MIXED:
            server = self.backends.server(scenario)
            indexes = [index for index in self.to_meet[:count] if _scenario(index) == scenario]
            if indexes and (server is None or (server.process and server.process.running)):
                self.met |= dict.fromkeys(indexes, time.time())
                self.backends.meet(scenario, self.run, indexes)
        self.to_meet = [index for index in self.to_meet if index not in self.met]

    def keep_meeting(self, per_second: int, seconds: int) -> None:
        for _ in range(seconds):
            self.meet(per_second)
            time.sleep(1)

    def verdict(self, index: int, woken: float | None, event: str) -> str:
        met, scenario = self.met.get(index), _scenario(index)
        if woken is None:
            return "lost" if met else "never met, still waiting"
        if '"recheck"' in event:
            return "asked for a worker's recheck"
        # The SQL statement selects a constant. Every other event names what it found.
        its_own = scenario == "sql" or target(scenario, self.run, index) in event
        if '"found"' not in event or not its_own or met is None or woken < met:
            return "wrong"
        return "late" if woken - met > LATE_AFTER else "on time"


def _scenario(index: int) -> str:
    return MIXED[index % len(MIXED)]


def _connect(airflow: Airflow, backends: Backends, proxy_ports: dict[int, int]) -> None:
    role = f"CREATE ROLE {READER['login']} LOGIN PASSWORD %s IN ROLE pg_read_all_data"
    backends.postgres.execute(role, [READER["password"]])
    connections = {}
    for scenario in MIXED:
        server = backends.server(scenario)
        connection = backends.connection(scenario, proxy_ports[server.port] if server else None)
        connections[scenario.replace("-", "_")] = connection | (READER if server is backends.postgres else {})
    airflow.store_connections(connections)


def _defer(airflow: Airflow, waits: Waits) -> None:
    airflow.cli(["dags", "reserialize"], ["dags", "trigger", "bench"])
    unused = json.dumps({"conn_type": "generic", "extra": {}})
    arguments = ["ours", "mixed", waits.run, waits.count, unused]
    airflow.process("deferring", [sys.executable, "-m", "dev.benchmark.deferring", *arguments]).finish()
    # The first triggerer would take them all.
    half = waits.count // 2
    airflow.start("triggerer:a", env={"AIRFLOW__TRIGGERER__CAPACITY": str(half)})
    airflow.wait(lambda: airflow.db.triggers_held() == [half], "the first triggerer to fill up")
    airflow.start("triggerer:b")
    logs = "logs/dag_id=*/*/*/*/*.trigger.*.log"
    airflow.wait(lambda: len(list(airflow.home.glob(logs))) >= waits.count, "every trigger to start")


def _report(airflow: Airflow, waits: Waits, began: dict[str, float]) -> bool:
    woken, events = dict(airflow.db.query(WOKEN)), dict(airflow.db.query(EVENTS))
    verdicts = {n: waits.verdict(n, woken.get(n), events.get(n, "")) for n in range(waits.count)}
    counts = Counter(verdicts.values())
    print(f"{waits.count} waits, {len(waits.met)} met. Late is over {LATE_AFTER} s from condition to event.")
    for name in (
        "lost",
        "wrong",
        "late",
        "asked for a worker's recheck",
        "on time",
        "never met, still waiting",
    ):
        print(f"{counts[name]:6} {name}")
        if name not in ("on time", "never met, still waiting"):
            for index in [index for index, verdict in verdicts.items() if verdict == name][:3]:
                print(f"{'':7}such as {_scenario(index)} {index}: {events.get(index, 'no event'):.300}")
    if delays := [
        woken[n] - waits.met[n] for n, verdict in verdicts.items() if verdict in ("on time", "late")
    ]:
        print(f"Condition to event: median {statistics.median(delays):.1f} s, longest {max(delays):.1f} s")
    for scenario in MIXED:
        if late := [n for n, verdict in verdicts.items() if verdict == "late" and _scenario(n) == scenario]:
            first_met, first_woken = min(waits.met[n] for n in late), min(woken[n] for n in late)
            fault = [name for name, moment in began.items() if moment <= first_met][-1]
            print(
                f"{len(late)} late on {scenario}: the first was met {first_met - began[fault]:.0f} s after "
                f"'{fault}' began, and the first event came {first_woken - began[fault]:.0f} s after"
            )
    return not counts["lost"] and not counts["wrong"]
