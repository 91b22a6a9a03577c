"""
The same sensors twice, in DAGs of which only one is adopted.

Redis plays the world: what a sensor waits for comes at its fourth poke, and its deeds go into a list.
"""

import contextlib
import dataclasses
import functools
import itertools
import os
import sqlite3
import subprocess
import tempfile
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

from airflow import DAG, __version__, settings
from airflow.exceptions import AirflowFailException, AirflowSkipException
from airflow.providers.redis.hooks.redis import RedisHook

from airflow_deferral_provider.sensors import CheckSensor, ExternalTaskSensor

try:
    from airflow.providers.standard.sensors.date_time import DateTimeSensor
    from airflow.providers.standard.sensors.python import PythonSensor
    from airflow.sdk import get_current_context, task
    from airflow.sdk.bases.sensor import BaseSensorOperator, PokeReturnValue
except ImportError:  # Airflow 2
    from airflow.decorators import task
    from airflow.operators.python import get_current_context
    from airflow.sensors.base import BaseSensorOperator, PokeReturnValue
    from airflow.sensors.date_time import DateTimeSensor
    from airflow.sensors.python import PythonSensor

PARSED_AT, BATCH = datetime.now(UTC), f"batch-{uuid.uuid4()}"
POKES, CLIENT = 0, None
VENDOR = f"Key {os.environ.get('VENDOR')}"
TICKS = itertools.count(1)
RESCHEDULED = {"mode": "reschedule", "poke_interval": 8}  # sooner, it would meet the scheduler's race


def key(part):
    return f"{os.environ['AIRFLOW_CTX_DAG_ID']}/{os.environ['AIRFLOW_CTX_TASK_ID']}/{part}"


def redis():
    return RedisHook().get_conn()


def poke_number():
    return redis().incr(key("pokes"))


def has_come():
    return poke_number() >= 4


def do(deed):
    redis().rpush(key("deeds"), deed)


def take():
    """Off a queue that gets only one item."""
    return "item" if poke_number() == 4 else None


def first_seen(value):
    """Whether it is the value that the first poke had."""
    redis().setnx(key("first"), str(value))
    return redis().get(key("first")).decode() == str(value)


def on_the_triggerer():
    return "ON_THE_TRIGGERER" in os.environ


def takes():
    return PokeReturnValue(bool(item := take()), item)


def sends():
    return has_come() and not do("sent")


def takes_long():
    if item := take():
        time.sleep(12)
        do("finished")
    return PokeReturnValue(bool(item), item)


def saves():
    if item := take():
        Path(key("saved")).parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=key(""), delete=False) as part:
            part.write(item)
        os.rename(part.name, key("saved"))
        with contextlib.closing(sqlite3.connect(key("database"))) as database:
            database.execute("CREATE TABLE items (name)")
    return bool(item)


def pushes(ti):
    ti.xcom_push(key="found" if (is_done := has_come()) else "waiting", value={"at": "noon"})
    return is_done


def takes_and_raises(error):
    if take():
        raise error("the item says so")


def takes_and_cannot_read():
    try:
        int(take() or 0)
    except ValueError:
        raise AirflowSkipException("the item is no number") from None


def has_a_client_for(region):
    global CLIENT
    CLIENT = CLIENT or RegionClient(region)
    return PokeReturnValue(has_come(), CLIENT.region)


def is_true_only_on_the_triggerer():
    if on_the_triggerer():
        return PokeReturnValue(True, "the triggerer's")
    return PokeReturnValue(poke_number() == 3, "a worker's")


def fails_only_on_the_triggerer():
    if on_the_triggerer():
        raise AirflowFailException("no credentials here")
    return poke_number() == 2


def holds_no_transaction():
    if on_the_triggerer() and __version__.startswith("2.") and settings.Session().in_transaction():
        do("held one")
    return has_come()


def counts_in_a_global():
    global POKES
    POKES += 1
    return PokeReturnValue(has_come(), POKES)


def counts_in_a_closure():
    seen = []
    return lambda: seen.append(1) or PokeReturnValue(has_come(), len(seen))


def counts_in_an_xcom(ti):
    ti.xcom_push(key="count", value=(ti.xcom_pull(task_ids=ti.task_id, key="count") or 0) + 1)
    return has_come()


def counts_on_disk():
    Path(key("count")).parent.mkdir(parents=True, exist_ok=True)
    with open(key("count"), "a") as file:
        file.write(".")
    return PokeReturnValue(has_come(), Path(key("count")).read_text())


def keeps_its_target(*targets):
    return has_come() if first_seen([*targets, PARSED_AT, BATCH, VENDOR]) else do("moved")


@dataclasses.dataclass
class RegionClient:
    region: str


class FeedClient:
    last = None

    def has_changed(self):
        was, self.last = self.last, has_come()
        return was is False and self.last


class WatchesAFeed(BaseSensorOperator):
    feed = None

    def poke(self, context):
        self.feed = self.feed or FeedClient()
        return self.feed.has_changed()


class SetsUpOnce(BaseSensorOperator):
    job = hook = None

    def poke(self, context):
        if self.job is None:
            self.hook, self.job = RedisHook(), do("submitted") or 7
        return self.hook.get_conn().ping() and has_come()


class ConnectsOnDemand(BaseSensorOperator):
    hook = None

    def connect(self):
        self.hook = self.hook or RedisHook()

    def poke(self, context):
        self.connect()
        self.what = f"{self.task_id} in {self.dag_id}"
        if is_done := has_come():
            self.error = None
        return is_done

    def execute(self, context):
        super().execute(context)
        return [self.error, self.hook.get_conn().ping()]


class WorksInAFolder(BaseSensorOperator):
    def pre_execute(self, context):
        Path(key("")).mkdir(parents=True)
        os.chdir(key(""))

    def poke(self, context):
        return PokeReturnValue(has_come(), Path.cwd().name)


@dataclasses.dataclass
class Export:
    name: str


class Exported(BaseSensorOperator):
    """What follows the wait needs what the true poke has set."""

    @functools.cached_property
    def client(self):
        return redis()

    def poke(self, context):
        self.client.ping()
        item = take()
        self.export = item and Export(item)
        return bool(item)

    def execute(self, context):
        self.log.info("Waiting in %s", self.dag_id)
        super().execute(context)
        do("published")
        return self.export.name


class Submits(BaseSensorOperator):
    def poke(self, context):
        return has_come()

    def execute(self, context):
        do("submitted")
        return super().execute(context)


class PicksItsRun(BaseSensorOperator):
    """The options name it in full."""

    def poke(self, context):
        return has_come() if first_seen(self.picked) else do("another run")

    def execute(self, context):
        self.picked = str(uuid.uuid4())
        return super().execute(context)


class Collects(BaseSensorOperator):
    """Its first pokes find nothing, so its state first shows in a helper."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.rows = []

    def poke(self, context):
        if (number := poke_number()) > 3:
            self.rows.append(number)
        return PokeReturnValue(len(self.rows) == 3, self.rows)


class HasABaseline(BaseSensorOperator):
    baseline = None

    def poke(self, context):
        version = "new" * (poke_number() >= 5) + "er"
        self.baseline = self.baseline or version
        return PokeReturnValue(version != self.baseline, [self.baseline, version])


class Prepared(BaseSensorOperator):
    def pre_execute(self, context):
        do("prepared")
        self.ticket = str(uuid.uuid4())

    def poke(self, context):
        return has_come() if first_seen(self.ticket) else do("another ticket")


class StopsItsJob(BaseSensorOperator):
    def poke(self, context):
        return poke_number() < 0

    def on_kill(self):
        do("stopped")


class Patient(BaseSensorOperator):
    def poke(self, context):
        self.began = getattr(self, "began", time.monotonic())
        return has_come()


class OursThatTakes(ExternalTaskSensor):
    """A worker would look for the nearest run, which a helper cannot."""

    def poke(self, context):
        return super().poke(context) or takes()


@task.sensor
def mapped(part):
    number = redis().incr(key(f"pokes/{get_current_context()['ti'].map_index}"))
    return PokeReturnValue(number == 4, part)


@task
def reads_the_file(dag):
    saved = Path(f"{dag.dag_id}/saves/saved")
    return [saved.read_text(), saved.stat().st_mode, saved.with_name("database").stat().st_size]


def sensor(function, name=None, **arguments):
    return PythonSensor(task_id=name or function.__name__, python_callable=function, **arguments)


for dag_id in ("adopted", "as_before"):
    with DAG(dag_id, schedule=None, default_args={"poke_interval": 1, "timeout": 400}, max_active_tasks=64):
        for function in (takes, sends, pushes):
            sensor(function)
            sensor(function, f"{function.__name__}_rescheduled", **RESCHEDULED)
        for function in (takes_long, is_true_only_on_the_triggerer, fails_only_on_the_triggerer):
            sensor(function)
        for function in (counts_in_a_global, counts_in_an_xcom, counts_on_disk, holds_no_transaction):
            sensor(function)
        sensor(saves) >> reads_the_file()
        sensor(lambda: takes_and_raises(AirflowSkipException), "takes_and_skips")
        sensor(lambda: takes_and_raises(AirflowFailException), "takes_and_fails")
        sensor(counts_in_a_closure(), "counts_in_a_closure")
        sensor(lambda: PokeReturnValue(has_come(), next(TICKS)), "counts_with_an_iterator")
        sensor(lambda: has_come() and not subprocess.call(["true"]), "runs_a_program")
        sensor(keeps_its_target, op_args=["{{ macros.datetime.now() }}", time.time()])
        DateTimeSensor(task_id="in_20_seconds", target_time=datetime.now(UTC) + timedelta(seconds=20))
        for cls in (Exported, Submits, PicksItsRun, Collects, HasABaseline, Patient):
            cls(task_id=cls.__name__)
        for cls in (WatchesAFeed, SetsUpOnce, ConnectsOnDemand, WorksInAFolder):
            cls(task_id=cls.__name__)
        for region in ("eu", "us", "jp"):
            sensor(has_a_client_for, f"in_{region}", op_args=[region])
        sensor(takes_and_cannot_read)
        Prepared(task_id="Prepared", on_execute_callback=lambda context: do("called back"))
        StopsItsJob(task_id="StopsItsJob", execution_timeout=timedelta(seconds=15))
        OursThatTakes(task_id="OursThatTakes", external_dag_id="absent")
        CheckSensor(task_id="check", check=take)
        mapped.expand(part=["a", "b"])
        sensor(takes, "in_a_pool", pool="mutex")
        sensor(takes, "in_a_pool_for_sensors", pool="sensors")
        sensor(takes, "limited", max_active_tis_per_dag=1)
