"""The demo from start to end: start the servers, run the DAGs, make the data arrive."""

import signal
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from rich.console import Console
from rich.live import Live

from dev.harness import almost_six
from dev.harness.airflow import HAS_WAITS_PAGE, Airflow, Run
from dev.harness.api import Api
from dev.harness.environments import ROOT
from dev.harness.metadata import FINISHED
from dev.harness.process import HOST, free_port
from dev.harness.servers import Moto, Postgres, Redis

from .board import SLOTS, Board

DEFERS = ["running", "deferred", "running", "success"]
SKIPS = ["running", "deferred", "running", "skipped"]
RUNS = ["running", "success"]

EXAMPLES = {
    "wait_for_s3": "exports",
    "wait_for_audit_table": "orders_loaded",
    "wait_for_sql": "has_orders",
    "wait_for_redis_key": "model_ready",
    "wait_for_file": "invoices",
    "wait_for_http": "export_done",
    "run_http_job": "report",
    "wait_for_object_storage": "both_regions",
    "wait_for_check": "marker",
    "wait_for_other_dag": "ingest_finalised",
    "defer_any_sensor": "official_redis",
    "unaware": "model_published",
}
SIXTEEN = [f"wait_{number:02}" for number in range(SLOTS)]
DEADLOCK_SECONDS = 8

TABLES = """
CREATE SCHEMA ops;
CREATE TABLE ops.load_audit (table_name text, partition_date date, status text, updated_at timestamptz);
CREATE SCHEMA shop;
CREATE TABLE shop.orders (id int, order_date date);
"""

console = Console(highlight=False)
started = time.monotonic()


def say(text: str) -> None:
    console.print(f"[dim]{time.monotonic() - started:4.0f} s[/]  {text}", soft_wrap=True)


class Demo:
    def __init__(self, stack: ExitStack) -> None:
        say("Starting PostgreSQL, Redis, moto's S3 server and an HTTP API")
        self.postgres = stack.enter_context(Postgres())
        self.postgres.execute(TABLES)
        redis, moto = stack.enter_context(Redis()), stack.enter_context(Moto())
        self.redis, self.s3 = redis.client(), moto.client()
        self.s3.create_bucket(Bucket="landing")
        self.api = stack.enter_context(Api())
        self.api.reply("/jobs", body={"id": 7})
        self.api.reply("/jobs/7", body={"status": "running"})
        self.files = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="deferral-files-")))

        say(f"Starting Airflow with a triggerer and {SLOTS} worker slots")
        airflow = Airflow(
            self.postgres,
            dags=[
                ROOT / "docs" / "examples",
                *map(Path(__file__).with_name, ["dags.py", "unaware.py", "open_waits.py"]),
            ],
            connections={
                "aws_default": moto.connection(),
                "warehouse": self.postgres.connection(),
                "redis_default": redis.connection(),
                "reports_api": self.api.connection(),
                "ledger_api": {"conn_type": "http", "host": HOST, "port": free_port()},  # nothing listens
                "fs_default": {"conn_type": "fs", "extra": {"path": str(self.files)}},
            },
            env={
                "AIRFLOW__CORE__PARALLELISM": str(SLOTS),
                # Without this the scheduler would queue more tasks than the executor can run.
                "AIRFLOW__CORE__DEFAULT_POOL_TASK_SLOT_COUNT": str(SLOTS),
                # The examples are daily, but only the runs that the demo starts will get their data.
                "AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE": "False",
                "AIRFLOW__DEFERRAL__MAX_OUTAGE": "7200",
                "AIRFLOW__DEFERRAL__ADOPT_SENSORS": "*",
                "AIRFLOW__DEFERRAL__ADOPT_OPERATORS": "*",
                "AIRFLOW__DEFERRAL__ADOPT_DAGS": "unaware",
                "AIRFLOW_VAR_LANDING_FOLDER": str(self.files),
            },
        )
        self.airflow = stack.enter_context(airflow)
        self.airflow.start()
        self.board = Board(self.airflow)

    def every_sensor(self) -> None:
        say("[bold]1. The examples, an adopted sensor, an adopted job, and a file that never comes")
        six = self.go_on_at_six()
        # Backdated, so that "a minute later" comes sooner.
        date = datetime.now(UTC) - timedelta(seconds=15)
        runs = self.airflow.trigger(*EXAMPLES, "optional_file", "wait_for_date_time", logical_date=date)
        for dag_id, task_id in EXAMPLES.items():
            self.board.add(runs[dag_id], task_id, DEFERS)
        self.board.add(runs["wait_for_s3"], "load", RUNS, label="wait_for_s3.load")
        self.board.add(runs["optional_file"], "never_comes", SKIPS)
        self.board.add(runs["unaware"], "job", DEFERS, label="unaware.job (adopted)")
        runs["unaware"].wait("deferred", "job")

        for dag_id, task_id in (EXAMPLES | {"optional_file": "never_comes"}).items():
            runs[dag_id].wait("deferred", task_id)
        self.add_the_time(runs["wait_for_date_time"], date + timedelta(minutes=1))
        say(f"The sensors have deferred. {self.slots()}. Now the data arrives")
        self.deliver(date.date().isoformat())
        say("The DAG ingest has its run of 05:00, which wait_for_other_dag is waiting for")
        five = (date - timedelta(hours=5)).replace(hour=5, minute=0, second=0, microsecond=0)
        self.board.add(self.airflow.trigger("ingest", logical_date=five)["ingest"], "finalise", RUNS)
        for run in (*runs.values(), six):
            run.finish()

    def go_on_at_six(self) -> Run:
        say("For go_on_at_six it is almost 06:00, and only one of two partners has delivered")
        five = almost_six.five_oclock(seconds_to_six=70)
        self.s3.create_bucket(Bucket="partners")
        self.s3.put_object(Bucket="partners", Key=f"acme/{five.date()}.csv", Body=b"id\n1\n")
        run = almost_six.start(self.airflow, five)
        self.board.add(run, "partners", DEFERS)
        self.board.add(run, "load", RUNS, label="go_on_at_six.load")
        return run

    def add_the_time(self, run: Run, moment: datetime) -> None:
        """On a busy machine its task may start after the moment, and then has nothing to wait for."""
        task_id = "a_minute_later"
        self.airflow.wait(lambda: {"deferred", *FINISHED} & set(run.task(task_id).history), "the first poke")
        task = run.task(task_id)
        came_late = "deferred" not in task.history and task.end_date is not None and task.end_date >= moment
        self.board.add(run, task_id, RUNS if came_late else DEFERS)

    def deliver(self, day: str) -> None:
        for part in ("eu", "us"):
            self.s3.put_object(Bucket="landing", Key=f"orders/{day}/{part}.csv", Body=b"id\n1\n")
        self.postgres.execute("INSERT INTO shop.orders VALUES (1, %s)", [day])
        self.postgres.execute(
            "INSERT INTO ops.load_audit VALUES ('shop.orders', %s, 'success', now())", [day]
        )
        self.redis.mset({f"model:{day}": "v42", "trained": "yes"})
        (self.files / "invoices" / day).mkdir(parents=True)
        (self.files / "invoices" / day / "0001.pdf").touch()
        (self.files / f"{day}.done").touch()
        for path in (f"/exports/{day}", "/jobs/7"):
            self.api.reply(path, body={"status": "done"})

    def sixteen_poking(self) -> None:
        say(f"[bold]2. {SLOTS} sensors in poke mode wait for a task that needs one of their slots")
        sensors = self.start("sixteen_poking", "wait", RUNS)
        sensors.wait("running", *SIXTEEN)
        producer = self.start("producer_poking", "publish", RUNS)
        self.airflow.wait(lambda: producer.task("publish").state, "the producer to ask for a slot")
        time.sleep(DEADLOCK_SECONDS)  # Only time can show that nothing happens.
        if producer.task("publish").state != "scheduled":
            raise AssertionError(f"Expected a deadlock: {producer.task('publish')}")
        say(f"Deadlock: the producer cannot start. {self.slots()}. The demo sets the key to end it")
        self.redis.set("poking", "done")
        sensors.finish()
        producer.finish()

    def sixteen_deferring(self) -> None:
        say(f"[bold]3. The same {SLOTS} sensors with deferrable=True")
        sensors = self.start("sixteen_deferring", "wait", DEFERS)
        sensors.wait("deferred", *SIXTEEN)
        say(f"All {SLOTS} are waiting. {self.slots()}. The producer starts, and sets the key itself")
        self.start("producer_deferring", "publish", RUNS).finish()
        sensors.finish()

    def leave_waits_open(self) -> None:
        say("Starting a few waits of each state, and a chain of waits, which stay open")
        for name, body in (("eu", b"id\n1\n"), ("us", b"id\n2\n"), ("asia", b"")):
            self.s3.put_object(Bucket="landing", Key=f"sales/{name}.csv", Body=body)
        # From this run, the page knows when the task usually ends.
        yesterday = datetime.now(UTC) - timedelta(days=1)
        self.s3.put_object(Bucket="landing", Key=f"acme/{yesterday.date()}.csv", Body=b"id\n1\n")
        self.airflow.trigger("lake", logical_date=yesterday)["lake"].finish()
        self.airflow.trigger("sales", "lake", "reports")["reports"].wait("deferred", "africa")
        self.airflow.wait(lambda: self.redis.exists("calls"), "a wait to turn late")

    def start(self, dag_id: str, prefix: str, expected: list[str]) -> Run:
        run = self.airflow.trigger(dag_id)[dag_id]
        self.board.add(run, prefix, expected)
        return run

    def slots(self) -> str:
        return f"Slots in use: {self.airflow.db.slots_in_use()} of {SLOTS}"

    def play(self) -> bool:
        problem = None
        with Live(self.board, console=console, refresh_per_second=1):
            try:
                self.every_sensor()
                self.sixteen_poking()
                self.sixteen_deferring()
            except (AssertionError, RuntimeError, TimeoutError) as error:
                problem = error
        console.print()
        if problem:
            console.print(str(problem), markup=False, soft_wrap=True)
        passed = not problem and self.board.all_as_expected()
        say("[green]Every task ended as it should" if passed else "[red]Not every task ended as it should")
        return passed


def main(keep: bool) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = 128 + signal.SIGINT
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        demo = Demo(stack)
        status = 0 if demo.play() else 1
        if keep:
            airflow = demo.airflow
            demo.leave_waits_open()
            say(f"Open {airflow.url} and log in as {airflow.login} with {airflow.password}")
            if HAS_WAITS_PAGE:
                say(f"The Waits page is then at {airflow.url}/plugin/waits")
            say("Ctrl-C stops everything")
            signal.pause()
    return status


if __name__ == "__main__":
    sys.exit(main(keep="--keep" in sys.argv))
