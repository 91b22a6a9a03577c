"""Each kind of wait behind one interface, so that one suite holds them all to the contract."""

import json
import pkgutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from airflow_deferral_provider import sensors
from airflow_deferral_provider.operators import HttpJobOperator
from dev.harness.api import Api
from dev.harness.proxy import Proxy
from tests import checks
from tests.support import make, unique

ROOT = Path(__file__).parent.parent


class Backend:
    """`arrive()` makes the condition hold; `remove()` undoes that; `subject` is the templated argument."""

    #: Arguments that no amount of waiting will mend, and what the error must name.
    broken = None
    proxy = None
    marks = ()
    modes = ("poke", "reschedule", "deferred")
    #: Lines that it logs on its way to success, besides those of every sensor.
    own_lines = 0

    def __init__(self, request):
        self.fixture = request.getfixturevalue
        self.name = unique()
        self.set_up()

    def sensor(self, **arguments):
        return make(self.sensor_class, **{**self.arguments, **arguments})

    def awaited(self, sensor):
        return sensor.describe()

    def connect(self, server):
        self.server = server
        self.proxy = self.fixture("stack").enter_context(Proxy(server.port))
        self.connection = server.connection()
        if "endpoint_url" in self.connection["extra"]:
            self.connection["extra"]["endpoint_url"] = f"http://127.0.0.1:{self.proxy.port}"
        else:
            self.connection["port"] = self.proxy.port
        return self.redefine()

    def redefine(self, **changes):
        return self.fixture("define")(self.connection | changes, f"conn_{self.name}")


class S3(Backend):
    sensor_class, subject, conn_argument = sensors.S3KeySensor, "bucket_key", "aws_conn_id"
    broken = ({"bucket_name": "no-such-bucket"}, "no-such-bucket")
    server_name, marks = "moto", pytest.mark.slow

    def set_up(self):
        conn_id = self.connect(self.fixture(self.server_name))
        self.client = self.server.client()
        self.client.create_bucket(Bucket=self.name)
        self.arguments = {"aws_conn_id": conn_id, "bucket_name": self.name, "bucket_key": "in/data.csv"}

    def put(self, key, body=b"1,2", **options):
        self.client.put_object(Bucket=self.name, Key=key, Body=body, **options)

    def arrive(self):
        self.put("in/data.csv")

    def remove(self):
        self.client.delete_object(Bucket=self.name, Key="in/data.csv")

    def check(self, value):
        assert [(v["bucket"], v["key"], v["size"]) for v in value] == [(self.name, "in/data.csv", 3)]


class Minio(S3):
    server_name = "minio"

    def rotate_password(self, password):
        self.server.kill()
        self.server.password = password or type(self.server).password
        self.server.start()
        self.client = self.server.client()
        self.redefine(password=self.server.password)

    def allow_anonymous(self, *actions):
        """From now on the connection has no credentials, and may do only this."""
        resources = [f"arn:aws:s3:::{self.name}/*"]
        statement = {"Effect": "Allow", "Principal": "*", "Action": actions, "Resource": resources}
        if actions:
            policy = {"Version": "2012-10-17", "Statement": [statement]}
            self.client.put_bucket_policy(Bucket=self.name, Policy=json.dumps(policy))
        self.redefine(extra=self.connection["extra"] | {"config_kwargs": {"signature_version": "unsigned"}})


class Database(Backend):
    subject, conn_argument = "sql", "conn_id"

    def set_up(self):
        conn_id = self.open_database()
        self.execute(f"CREATE TABLE {self.name} (job varchar(20), day date, status varchar(20), n int)")
        self.arguments = {"conn_id": conn_id, **self.query()}

    def insert(self, status, day="2024-01-31", n=7, job="orders"):
        self.execute(f"INSERT INTO {self.name} VALUES ('{job}', '{day}', '{status}', {n})")

    def arrive(self):
        self.insert("success")

    def remove(self):
        self.execute(f"DELETE FROM {self.name}")


class OnPostgres:
    server_name, placeholder, marks = "postgres", "%s", pytest.mark.slow

    def open_database(self):
        return self.connect(self.fixture(self.server_name))

    def execute(self, sql):
        return self.server.execute(sql)

    def rotate_password(self, password):
        user = f"u{self.name}"
        if password:
            exists = self.execute(f"SELECT 1 FROM pg_roles WHERE rolname = '{user}'")
            self.execute(f"{'ALTER' if exists else 'CREATE'} USER {user} SUPERUSER PASSWORD '{password}'")
            self.execute(
                f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = '{user}'"
            )
            self.redefine(login=user, password=password)

    open_transactions = "SELECT pid FROM pg_stat_activity WHERE state LIKE 'idle in transaction%'"
    sleep = "(SELECT 1 FROM pg_sleep(100))"
    running = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'"

    def slow_sensor(self):
        view = f"{self.name}_slow"
        self.execute(f"CREATE VIEW {view} AS SELECT {self.sleep} AS n, 'success' AS status")
        if self.sensor_class is sensors.SqlSensor:
            return self.sensor(sql=f"SELECT n FROM {view}", parameters=None)
        return self.sensor(audit_table=view, match={"n": 1})

    def slow_queries(self):
        return self.execute(self.running)


class BehindPgBouncer(OnPostgres):
    server_name, marks = "pgbouncer", pytest.mark.exhaustive


class OnMariaDb(OnPostgres):
    server_name, marks = "mariadb", pytest.mark.exhaustive
    open_transactions = "SELECT trx_id FROM information_schema.innodb_trx WHERE trx_query IS NULL"
    sleep = "SLEEP(100)"
    running = "SELECT query_id FROM information_schema.processlist WHERE state = 'User sleep'"


class OnSqlite:
    placeholder = "?"

    def open_database(self):
        self.path = self.fixture("tmp_path") / "audit.db"
        self.connection = {"conn_type": "sqlite", "host": str(self.path)}
        return self.redefine()

    def execute(self, sql):
        with closing(sqlite3.connect(self.path)) as connection, connection:
            return connection.execute(sql).fetchall()


class Audit(Database):
    sensor_class, subject = sensors.AuditTableSensor, "audit_table"
    broken = ({"audit_table": "no_such_table"}, "no_such_table")

    def query(self):
        match = {"job": "orders", "day": "2024-01-31"}
        return {"audit_table": self.name, "match": match, "failure_states": ["failed"]}

    def check(self, value):
        assert value == {"job": "orders", "day": "2024-01-31", "status": "success", "n": 7}


class Sql(Database):
    sensor_class = sensors.SqlSensor
    broken = ({"sql": "SELECT 1 FROM no_such_table", "parameters": None}, "no_such_table")

    def query(self):
        sql = f"SELECT n FROM {self.name} WHERE day = {self.placeholder} AND status = 'success';"
        return {"sql": sql, "parameters": ["2024-01-31"]}

    def check(self, value):
        assert value == 7


class PostgresAudit(OnPostgres, Audit):
    pass


class PostgresSql(OnPostgres, Sql):
    pass


class PgBouncerAudit(BehindPgBouncer, Audit):
    pass


class PgBouncerSql(BehindPgBouncer, Sql):
    pass


class MariaAudit(OnMariaDb, Audit):
    pass


class MariaSql(OnMariaDb, Sql):
    pass


class SqliteAudit(OnSqlite, Audit):
    pass


class SqliteSql(OnSqlite, Sql):
    pass


class Redis(Backend):
    sensor_class, subject, conn_argument = sensors.RedisKeySensor, "key", "redis_conn_id"
    server_name = "redis"

    def set_up(self):
        conn_id = self.connect(self.fixture(self.server_name))
        self.client = self.server.client()
        self.arguments = {"redis_conn_id": conn_id, "key": self.name, "read_value": True}

    def arrive(self):
        self.client.set(self.name, "ready")

    def remove(self):
        self.client.delete(self.name)

    def check(self, value):
        assert value == {"key": self.name, "value": "ready"}

    def rotate_password(self, password):
        user = f"u{self.name}"
        if password:
            self.client.execute_command(
                "ACL", "SETUSER", user, "on", "resetpass", f">{password}", "+@all", "~*", "&*"
            )
            self.client.client_kill_filter(user=user)
            self.redefine(login=user, password=password)


class CopiedRedis(Redis):
    """The Redis backend, copied into another package."""

    marks = pytest.mark.slow

    def set_up(self):
        super().set_up()
        self.fixture("foreign_package")
        self.sensor_class = pkgutil.resolve_name("acme_waits.sensors.redis:RedisKeySensor")


class RedisCluster(Redis):
    server_name, marks = "redis_cluster", pytest.mark.slow


class File(Backend):
    sensor_class, subject, conn_argument = sensors.FileSensor, "filepath", "fs_conn_id"

    def set_up(self):
        self.folder = self.fixture("tmp_path")
        self.connection = {"conn_type": "fs", "extra": {"path": str(self.folder)}}
        self.arguments = {"fs_conn_id": self.redefine(), "filepath": "data.csv"}

    def put(self, name, body=b"1,2"):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(body)

    def arrive(self):
        self.put("data.csv")

    def remove(self):
        (self.folder / "data.csv").unlink()

    def check(self, value):
        assert value == [str(self.folder / "data.csv")]


class ObjectStorage(Minio):
    sensor_class, subject, conn_argument = sensors.ObjectStorageSensor, "path", "conn_id"
    broken = ({"path": "s3://no-such-bucket/in/*.csv"}, "no-such-bucket")

    def set_up(self):
        super().set_up()
        self.arguments = {"conn_id": self.arguments["aws_conn_id"], "path": f"s3://{self.name}/in/*.csv"}

    def check(self, value):
        assert [(v["path"], v["size"]) for v in value] == [(f"s3://{self.name}/in/data.csv", 3)]


class Http(Backend):
    sensor_class, subject, conn_argument = sensors.HttpSensor, "endpoint", "http_conn_id"
    broken = ({"endpoint": "forbidden"}, "403")
    marks = pytest.mark.slow

    def set_up(self):
        conn_id = self.connect(self.fixture("stack").enter_context(Api()))
        self.server.reply("/forbidden", 403)
        self.arguments = {"http_conn_id": conn_id, "endpoint": "ready"}

    def arrive(self):
        self.server.reply("/ready", 200, "the body")

    def remove(self):
        self.server.reply("/ready", 404)

    def check(self, value):
        assert value == {"status_code": 200}


def job(backend, **arguments):
    usual = {
        "http_conn_id": backend.arguments["http_conn_id"],
        "submit_endpoint": "jobs",
        "json": {"day": "{{ 1 + 1 }}"},
        "job_id_path": "job.id",
        "success_when": "state == 'done'",
        "failure_when": "state == 'error'",
        "cancel_endpoint": "jobs/{job_id}/cancel",
    }
    return make(HttpJobOperator, **usual | arguments)


class CopiedJob(Http):
    """HttpJobOperator, copied into another package."""

    subject = "status_endpoint"
    broken = ({"submit_endpoint": "forbidden"}, "403")
    modes = ("poke", "deferred")
    own_lines = 2

    def set_up(self):
        super().set_up()
        self.fixture("foreign_package")
        direct = self.fixture("define")(self.server.connection(), "direct")

        class Job(pkgutil.resolve_name("acme_waits.operators.http_job:HttpJobOperator")):
            def send_once(self, request):
                """The contract is about waiting, so only the status goes through the proxy that fails."""
                return super().send_once(request | {"conn_id": direct})

        self.sensor_class = Job
        self.server.reply("/jobs", 201, {"id": 7})
        self.server.reply("/jobs/7/cancel", 204)
        self.remove()
        self.arguments = {
            "http_conn_id": self.arguments["http_conn_id"],
            "submit_endpoint": "jobs",
            "status_endpoint": "jobs/{job_id}",
            "cancel_endpoint": "jobs/{job_id}/cancel",
            "success_when": "state == 'done'",
        }

    def arrive(self):
        self.server.reply("/jobs/7", 200, {"state": "done"})

    def remove(self):
        self.server.reply("/jobs/7", 200, {"state": "running"})

    def check(self, value):
        assert value == {"state": "done"}

    def awaited(self, sensor):
        return f"the job 7 on {sensor.http_conn_id}"


class Check(File):
    sensor_class, subject = sensors.CheckSensor, "check_kwargs"
    broken = ({"check_kwargs": {"typo": 1}}, "typo")

    def set_up(self):
        self.folder = self.fixture("tmp_path")
        self.arguments = {"check": checks.size_of, "check_kwargs": {"path": str(self.folder / "data.csv")}}

    def check(self, value):
        assert value == 3


class Custom(Redis):
    """A user's own source and sensor."""

    sensor_class, marks = checks.QueueSensor, pytest.mark.slow

    def set_up(self):
        super().set_up()
        del self.arguments["read_value"]

    def arrive(self):
        self.client.rpush(self.name, "a", "b")

    def check(self, value):
        assert value == 2


class Clock(Backend):
    """Its moment is an hour away; arriving sets the wall clock on by that much."""

    sensor_class, subject = sensors.DateTimeSensor, "target_time"
    broken = ({"target_time": "the day after"}, "the day after")

    def set_up(self):
        self.moment = (datetime.now(UTC) + timedelta(hours=1)).replace(microsecond=0)
        self.arguments = {"target_time": self.moment, "timeout": 7200}

    def arrive(self):
        self.fixture("wall_clock").advance(3600)

    def check(self, value):
        assert value == self.moment.isoformat()


AUDIT_TABLES = [PostgresAudit, SqliteAudit, MariaAudit]
ON_A_SERVER = [S3, PostgresAudit, PostgresSql, Redis, CopiedRedis, Http, CopiedJob, MariaAudit, MariaSql]
WITH_A_CONNECTION = [*ON_A_SERVER, SqliteAudit, SqliteSql, File, RedisCluster, ObjectStorage, Custom]
ALL = [*WITH_A_CONNECTION, Clock, Check]
#: For a rule that no backend can affect: a source that is polled, a job, a time, and a function in a helper.
EACH_KIND = [File, CopiedJob, Clock, Check]
