"""The servers that the DAGs under dags/ wait on, and the data that they wait for."""

from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import requests

from dev.harness.airflow import Airflow
from dev.harness.servers import Moto, Postgres, Redis

DAGS = Path(__file__).with_name("dags")
FAULT_DAGS = Path(__file__).with_name("fault_dags")
LOGICAL_DATE = datetime(2025, 3, 4, tzinfo=UTC)
DEFERRED_ONCE = ["running", "deferred", "running", "success"]
POKED = ["running", "success"]
POLLING_SENSORS = ("s3", "audit", "sql", "redis", "file")


def wait_for_log(run, task_id, text, timeout=20):
    """A task's last lines may be written after its state."""
    try:
        run.airflow.wait(lambda: text in run.log(task_id), f"{text!r} in the log of {task_id}", timeout)
    except TimeoutError as error:
        error.add_note(run.log(task_id)[-6000:])
        raise


def helpers_of(airflow, name):
    return [
        each for each in airflow.processes[name].tree() if "provider._helpers " in " ".join(each.cmdline())
    ]


def call(airflow, method, path, **body):
    with requests.Session() as http:
        http.trust_env = False
        account = {"username": airflow.login, "password": airflow.password}
        token = http.post(f"{airflow.url}/auth/token", json=account, timeout=60).json()["access_token"]
        http.headers["Authorization"] = f"Bearer {token}"
        http.request(method, f"{airflow.url}/api/v2/{path}", json=body, timeout=60).raise_for_status()


class World:
    def __init__(self, stack: ExitStack, postgres: Postgres, files: Path):
        self.postgres, self.files = postgres, files
        self.moto, self.redis = stack.enter_context(Moto()), stack.enter_context(Redis())
        self.s3 = self.moto.client()
        self.s3.create_bucket(Bucket="landing")
        postgres.execute("CREATE TABLE load_audit (table_name text, partition_date date, status text)")
        stack.callback(postgres.execute, "DROP TABLE load_audit")

    @property
    def connections(self):
        return {
            "aws_default": self.moto.connection(),
            "warehouse": self.postgres.connection(),
            "redis_default": self.redis.connection(),
            "fs_default": {"conn_type": "fs", "extra": {"path": str(self.files)}},
        }

    def airflow(self, *dags, connections=None, path="", **env):
        connections = self.connections if connections is None else connections
        return Airflow(
            self.postgres, dags, connections, {"AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE": "False", **env}, path
        )

    def put(self, key, body=b"abc"):
        self.s3.put_object(Bucket="landing", Key=key, Body=body)

    def touch(self, name):
        (self.files / name).touch()
        return str(self.files / name)

    def deliver_to_every_sensor(self):
        self.put("a #1 é.csv")
        self.postgres.execute("INSERT INTO load_audit VALUES ('orders', '2025-03-04', 'success')")
        self.redis.client().set("ready", "v1")
        self.touch("ready.txt")

    def assert_results_of_every_sensor(self, run):
        (match,) = run.xcom("s3")
        head = self.s3.head_object(Bucket="landing", Key="a #1 é.csv")
        assert datetime.fromisoformat(match.pop("last_modified")) == head["LastModified"]
        assert match.pop("etag").strip('"') == head["ETag"].strip('"')
        assert match == {"bucket": "landing", "key": "a #1 é.csv", "size": 3}
        assert run.xcom("audit") == {
            "table_name": "orders",
            "partition_date": "2025-03-04",
            "status": "success",
        }
        assert run.xcom("sql") == 1
        assert run.xcom("redis") == {"key": "ready", "value": "v1"}
        assert run.xcom("file") == [str(self.files / "ready.txt")]
        target, task = datetime.fromisoformat(run.xcom("date_time")), run.task("date_time")
        assert target.utcoffset() == timedelta(0)
        assert task.start_date < target <= task.end_date
