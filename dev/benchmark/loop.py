"""
Triggers on one event loop, each side in a fresh process.

- A TCP proxy in another process counts connections and requests. Airflow's connections come from the
  environment, which spares the official triggers their look-ups.
- One wait starts first, so the memory for each wait leaves out imports and botocore's models. That memory is
  the growth of the resident size.
- An official side gets up to 180 s to open a connection for every wait. If it does not, it has no figures,
  and a line under the table says so.
- Four intervals are measured. They begin one interval after all waits have started, and after a garbage
  collection.
- CPU is that of all the process's threads. An iteration of the event loop is measured as the CPU that the
  loop's thread uses in it.
- The official S3 trigger sends one HEAD for each key whatever the layout, so one run of it serves all three
  S3 rows. Likewise, the official `SqlSensor`'s trigger serves both database rows.
- An official trigger sleeps for 5 s after its check has ended, so under load it makes fewer than 1,000 checks
  in an interval. Its CPU figure then understates the cost of keeping up.
- The large bucket has 1,000 other objects under each of the first eight awaited prefixes. That is more than
  the sensor reads before it stops listing, so a larger bucket costs the same. No request had to be signed
  anew during the measured intervals.
- The small bucket holds 1,000 other objects, the folder of the object storage waits holds 100, and the audit
  table has 100,000 rows under a primary key. The HTTP endpoints answer 404.
- File waits name a plain path. The official trigger checks that with one `lstat` on the loop. Ours checks in
  a thread, so that a hung mount blocks no other trigger, and it also watches the folders for changes.
- After each of our runs one condition is met, and its trigger must fire. Any other event fails the run.
- The command also checks that ten rounds of 1,000 mixed waits leave no memory, threads or files behind, and
  it times the import of the sensors.
"""

import argparse
import compileall
import json
import os
import secrets
import select
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from dev.harness.airflow import connection_env
from dev.harness.environments import ROOT
from dev.harness.process import wait_for
from dev.harness.proxy import Proxy

from .backends import Backends
from .results import Figures, record
from .scenarios import INTERVAL, OFFICIAL, TITLES, UNBATCHED

EXTRAS = ("idle", "scale", "churn", "import")
SCALED = ("s3-prefix", "audit")
# A group closes its client some 15 s after its last wait has left.
CLOSING_TIME = 17
TIME_IMPORT = """
import importlib, sys, time
from airflow.sdk import BaseSensorOperator
start = time.process_time()
importlib.import_module(sys.argv[1])
print(time.process_time() - start)
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = [*TITLES, *EXTRAS]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    sides = parser.add_mutually_exclusive_group()
    sides.add_argument("--ours-only", action="store_true")
    sides.add_argument("--official-only", action="store_true")
    parser.add_argument("--waits", type=int, default=1000, help="the page shows only runs of 1,000")
    parser.add_argument("--intervals", type=int, default=4, help="how many to measure")
    parser.add_argument("--limit", type=float, default=180, help="seconds for an official side to start")


def run(arguments: argparse.Namespace) -> bool:
    only, waits = arguments.only, arguments.waits
    plan = [("idle", "idle", waits)] if "idle" in only else []
    plan += [("ours", name, waits) for name in TITLES if name in only]
    plan += [("unbatched", name, waits) for name in UNBATCHED if name in only and not arguments.ours_only]
    plan += [("ours", name, waits * 10) for name in SCALED if "scale" in only]
    if arguments.official_only:
        plan, only = [], [name for name in only if name in TITLES]
    if not arguments.ours_only:
        official = dict.fromkeys(OFFICIAL[name] for name in only if name in OFFICIAL)
        plan += [("official", name, waits) for name in official]
    passed = []
    with Backends() as backends:
        for side, scenario, count in plan:
            measure = partial(_steady, backends, side, scenario, count, arguments)
            passed.append(record(f"loop/{scenario}/{side}/{count}", measure, ours=side != "official"))
        if "churn" in only:
            passed.append(record(f"loop/churn/{waits}", partial(_churn, backends, waits)))
        if "import" in only:
            passed.append(record("loop/import", partial(_imports, backends)))
    return all(passed)


def _steady(
    backends: Backends, side: str, scenario: str, waits: int, arguments: argparse.Namespace
) -> Figures:
    run, server = secrets.token_hex(4), backends.server(scenario)
    backends.seed(scenario, run)
    with ExitStack() as stack:
        proxy = stack.enter_context(Proxy(server.port)) if server else None
        connections = {scenario: backends.connection(scenario, proxy and proxy.port)}
        ask = stack.enter_context(_runner(backends, connections, side, scenario, run, waits))

        def snapshot() -> Figures:
            figures = ask("read") | {"requests": proxy.requests if proxy else 0}
            if figures["events"]:
                raise RuntimeError(f"An event, though nothing has arrived: {figures['events'][0]}")
            return figures

        # One wait goes first, so that imports and botocore's models do not count as memory per wait.
        ask("start 1")
        if proxy:
            wait_for(lambda: snapshot()["requests"], "a first request", 30, interval=0.2)
        time.sleep(1)
        empty = ask("collect")
        ask(f"start {waits}")
        if proxy and side == "official":
            wait_for(lambda: proxy.connections >= waits, "it to finish starting", arguments.limit)
        time.sleep(INTERVAL + 1)
        ask("collect")  # starting any thousand triggers brings on a full pass, which is no cost of waiting
        first = snapshot()
        time.sleep(INTERVAL * arguments.intervals)
        last = snapshot()
        intervals = (last["at"] - first["at"]) / INTERVAL
        figures = {
            "cpu_ms": (last["cpu"] - first["cpu"]) * 1000 / intervals,
            "kib_per_wait": (last["rss"] - empty["rss"]) / 1024 / (waits - 1),
            "turn_ms": last["turn"] * 1000,
            "gc_ms": last["collection"] * 1000,
        }
        if proxy:
            figures["requests"] = (last["requests"] - first["requests"]) / intervals
            figures["connections"] = proxy.connections
        if scenario == "s3-lake" and figures["requests"] < waits / 2:
            raise RuntimeError("A listing has covered the keys")
        if side == "ours":
            # Triggers that checked nothing would be cheapest of all.
            backends.meet(scenario, run, [waits // 2])
            events = wait_for(lambda: ask("read")["events"], "a met condition to fire", 30, interval=0.2)
            if len(events) != 1 or not isinstance(events[0], dict) or events[0].get("status") != "found":
                raise RuntimeError(f"Expected one event, found: {events}")
        return figures


def _churn(backends: Backends, waits: int) -> Figures:
    connections = {name: backends.connection(name) for name in TITLES}
    with _runner(backends, connections, "ours", "mixed", secrets.token_hex(4), waits) as ask:

        def after_rounds(rounds: int) -> Figures:
            for _ in range(rounds):
                ask(f"start {waits}")
                time.sleep(4 if rounds == 1 else 2)
                ask("stop")
            time.sleep(CLOSING_TIME)
            figures = ask("collect")
            if figures["events"]:
                raise RuntimeError(f"An event, though nothing has arrived: {figures['events'][0]}")
            return {"mib": figures["rss"] / 2**20, "threads": figures["threads"], "fds": figures["fds"]}

        # The first round pays for the imports.
        before, after = after_rounds(1), after_rounds(10)
    return {f"{name}_before": value for name, value in before.items()} | after


def _imports(backends: Backends) -> Figures:
    def cost(module: str) -> float:
        command = [sys.executable, "-c", TIME_IMPORT, module]
        output = subprocess.check_output(command, env=_environment(backends), timeout=60)
        return float(output.split()[-1]) * 1000

    # pip compiles what it installs; a checkout may have no bytecode.
    compileall.compile_dir(ROOT / "airflow_deferral_provider", quiet=1)
    modules = {
        "ours": "airflow_deferral_provider.sensors",
        "official": "airflow.providers.amazon.aws.sensors.s3",
    }
    return {f"{side}_ms": statistics.median(cost(name) for _ in range(3)) for side, name in modules.items()}


def _environment(backends: Backends) -> dict[str, str]:
    folder = str(backends.folder)
    return {**os.environ, "AIRFLOW_HOME": folder, "BENCH_FILES": folder}


@contextmanager
def _runner(
    backends: Backends, connections: dict[str, Figures], *arguments: object
) -> Iterator[Callable[[str], Figures]]:
    """Start runner.py, and give a function that sends it a command and returns its figures."""
    env = _environment(backends) | connection_env({k.replace("-", "_"): v for k, v in connections.items()})
    command = [sys.executable, "-m", "dev.benchmark.runner", *map(str, arguments)]
    log, pipe = backends.folder / "runner.log", subprocess.PIPE
    with (
        log.open("wb") as output,
        subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=output, cwd=ROOT, env=env) as child,
    ):

        def ask(line: str) -> Figures:
            child.stdin.write(f"{line}\n".encode())
            if not select.select([child.stdout], [], [], 90)[0] or not (reply := child.stdout.readline()):
                raise RuntimeError(f"The runner gave no answer:\n{log.read_text()[-2000:]}")
            return json.loads(reply)

        try:
            yield ask
        finally:
            child.kill()
