"""The SQL sensors through the real hooks of other databases. The manual says what is behind each."""

import asyncio
import functools
import gc
import socket
from contextlib import closing
from datetime import UTC, datetime, timedelta

import oracledb
import pytest
import snowflake.connector
from google.api_core.client_options import ClientOptions
from google.auth.credentials import AnonymousCredentials

from airflow_deferral_provider import triggers
from airflow_deferral_provider._triggerer import asset_watcher
from airflow_deferral_provider.sensors import AuditTableSensor, SqlSensor
from airflow_deferral_provider.testing import run_sensor
from dev.harness import stand_ins, warehouses
from dev.harness.process import HOST, free_port
from dev.harness.proxy import Proxy
from tests.servers.triggers.test_asset_watchers import Store
from tests.support import answered, defer, fails, is_absent, make, succeeds, unique, until, watch

pytestmark = [
    pytest.mark.exhaustive,
    pytest.mark.timeout(300),
    pytest.mark.usefixtures("no_metadata_database"),
]

HOSTILE = "it's 100% \\' OR 1=1; -- :p1 %s ? \"é\""


@pytest.fixture(scope="module")
def refused_hosts():
    """These clients know the addresses of real services, and of the clouds' metadata."""
    resolve, asked = socket.getaddrinfo, []

    def only_loopback(host, *arguments, **options):
        if host != HOST:
            asked.append(host)
            raise socket.gaierror(f"{host} is not on this machine")
        return resolve(host, *arguments, **options)

    socket.getaddrinfo = only_loopback  # for good: a client's thread can outlive its test
    return asked


@pytest.fixture(autouse=True)
def loopback_only(refused_hosts):
    yield
    assert refused_hosts == []


@pytest.fixture(scope="session")
def trino():
    with warehouses.Trino() as server:
        yield server


@pytest.fixture(scope="session")
def fakesnow():
    with warehouses.FakeSnow() as server:
        yield server


class Warehouse:
    """Has a table, whose names were not quoted. `execute` takes standard SQL."""

    #: Changes to the connection with which the server refuses it, and a word of the refusal.
    refused = None

    def __init__(self, request):
        self.fixture, self.table = request.getfixturevalue, unique()
        self.patch, self.enter = self.fixture("monkeypatch"), self.fixture("stack").enter_context
        self.connection = self.connect()
        self.define()
        columns = (
            "job varchar(99), day date, n bigint, ratio decimal(4, 1), made timestamp, status varchar(9)"
        )
        self.execute(f"CREATE TABLE {self.table} ({columns})")

    def define(self, **changes):
        self.conn_id = self.fixture("define")(self.connection | changes, f"conn_{self.table}")

    def behind_proxy(self, server):
        self.proxy = self.enter(Proxy(server.port))
        return self.proxy.port

    def on_duckdb(self, dialect):
        engine = stand_ins.Duck(dialect)
        self.execute = engine.database.execute
        return engine

    def literal(self, text):
        return "'" + text.replace("'", "''") + "'"

    def insert(self, status="success", job="orders", n=7, made="2024-01-31 06:00:00"):
        values = f"{self.literal(job)}, DATE '2024-01-31', {n}, 1.5, TIMESTAMP '{made}', '{status}'"
        self.execute(f"INSERT INTO {self.table} VALUES ({values})")

    def audit(self, **arguments):
        usual = {"audit_table": self.table, "match": {"job": "orders", "day": "2024-01-31"}}
        return make(AuditTableSensor, conn_id=self.conn_id, **usual | arguments)

    def sql(self, sql=None, **arguments):
        sql = sql or f"SELECT n FROM {self.table} WHERE status = 'success'"
        return make(SqlSensor, conn_id=self.conn_id, sql=sql, **arguments)

    def go_down(self):
        self.proxy.fail("refuse")


class Trino(Warehouse):
    def connect(self):
        server = self.fixture("trino")
        self.execute = server.execute
        return server.connection(port=self.behind_proxy(server))


class Athena(Warehouse):
    def connect(self):
        self.execute = self.fixture("trino").execute

        def engine(sql):
            description, rows = self.execute(sql)
            return [column[:2] for column in description], rows

        self.patch.setenv("AWS_MAX_ATTEMPTS", "1")
        extra = {
            "region_name": "us-east-1",
            "endpoint_url": f"http://{HOST}:{self.behind_proxy(self.enter(stand_ins.Athena(engine)))}",
            "s3_staging_dir": "s3://results/",
            "poll_interval": 0.05,
        }
        return {"conn_type": "athena", "login": "dummy-id", "password": "dummy-s3cret", "extra": extra}


class BigQuery(Warehouse):
    def connect(self):
        from airflow.providers.google.cloud.hooks.bigquery import BigQueryHook

        port = self.behind_proxy(self.enter(stand_ins.BigQuery(self.on_duckdb("bigquery"))))
        options = ClientOptions(api_endpoint=f"http://{HOST}:{port}")
        self.patch.setattr(BigQueryHook, "get_client_options", lambda hook: options)
        self.patch.setattr(
            BigQueryHook, "get_credentials_and_project_id", lambda _: (AnonymousCredentials(), "tests")
        )
        return {"conn_type": "gcpbigquery", "extra": {"location": "EU"}}


class Databricks(Warehouse):
    def connect(self):
        self.server = self.enter(stand_ins.Databricks(self.on_duckdb("databricks")))
        port = self.behind_proxy(self.server)
        extra = {
            "http_path": "/sql",
            "_connection_uri": f"http://{HOST}:{port}/sql",
            "_retry_stop_after_attempts_count": 1,
            "enable_telemetry": False,
        }
        return {"conn_type": "databricks", "host": HOST, "password": "dapi-s3cret", "extra": extra}


class Snowflake(Warehouse):
    def connect(self):
        self.server = self.fixture("fakesnow")
        plain = functools.partial(snowflake.connector.connect, protocol="http", login_timeout=2)
        self.patch.setattr(snowflake.connector, "connect", plain)
        connection = self.server.connection()
        connection["extra"]["port"] = self.behind_proxy(self.server)
        return connection

    def execute(self, sql):
        account = {"user": "u", "password": "p", "schema": "public", **self.server.connection()["extra"]}
        with closing(snowflake.connector.connect(**account)) as connection:
            connection.cursor().execute(sql)

    def literal(self, text):
        return super().literal(text.replace("\\", "\\\\"))


class SqlServer(Warehouse):
    refused = {"password": "wrong-s3cret"}, "Login failed"

    def connect(self):
        server = self.enter(stand_ins.SqlServer(self.on_duckdb("tsql")))
        account = {"login": "sa", "password": server.password, "extra": {"tds_version": "7.1"}}
        return {"conn_type": "mssql", "host": HOST, "port": self.behind_proxy(server), **account}


class Oracle(Warehouse):
    """Its protocol is not public, so a query stops short of the driver's socket."""

    TYPES = {"VARCHAR": "VARCHAR", "DATE": "DATE", "TIMESTAMP": "TIMESTAMP"}

    def connect(self):
        engine, types = self.on_duckdb("oracle"), self.TYPES
        self.execute("CREATE TABLE dual AS SELECT 'X' AS dummy")

        class Connection:
            autocommit, description, rowcount = False, None, -1
            close = commit = lambda self: None

            def cursor(self):
                return self

            def execute(self, sql, parameters=None):
                try:
                    columns, self.rows = engine(sql, parameters)
                except Exception as error:
                    raise oracledb.DatabaseError(f"ORA-00900: {error}") from None
                kinds = [getattr(oracledb, f"DB_TYPE_{types.get(kind, 'NUMBER')}") for _, kind in columns]
                self.description = [
                    (name.upper(), kind) for (name, _), kind in zip(columns, kinds, strict=True)
                ]

            def fetchmany(self, size):
                rows, self.rows = self.rows[:size], self.rows[size:]
                return rows

        self.real_connect = oracledb.connect
        self.patch.setattr(oracledb, "connect", lambda **_: Connection())
        account = {"login": "scott", "password": "ora-s3cret-pw", "extra": {"service_name": "tests"}}
        return {"conn_type": "oracle", "host": HOST, "port": free_port(), **account}

    def go_down(self):
        self.patch.setattr(oracledb, "connect", self.real_connect)


class RedshiftAsPostgres(Warehouse):
    """PostgreSQL that gives Redshift's version, and lacks what Redshift lacks."""

    refused = {"password": "wrong-s3cret"}, "authentication failed"

    def connect(self):
        server = self.fixture("postgres")
        server.execute(f"CREATE DATABASE {self.table}")
        self.execute = functools.partial(server.execute, database=self.table)
        self.execute("""
            DO $$ DECLARE f regprocedure; BEGIN
                FOR f IN SELECT oid FROM pg_proc WHERE proname ~ '^(version|unnest|to_json|pg_typeof)$' LOOP
                    EXECUTE format('ALTER FUNCTION %s RENAME TO missing_%s', f, f::oid);
                END LOOP;
            END $$;
            CREATE FUNCTION version() RETURNS text RETURN 'PostgreSQL 8.0.2 on i686, Redshift 1.0';
        """)
        return server.connection(port=self.behind_proxy(server), schema=self.table)


@pytest.fixture(params=Warehouse.__subclasses__(), ids=lambda kind: kind.__name__)
def warehouse(request):
    return request.param(request)


def lowered(row):
    return {name.lower(): cell for name, cell in row.items()}


def test_an_audit_row_is_awaited(warehouse, mode):
    row = lowered(succeeds(warehouse.audit(**mode), on_wait=warehouse.insert))
    assert (row["job"], row["day"], row["n"], row["status"]) == ("orders", "2024-01-31", 7, "success")
    assert datetime.fromisoformat(row["made"]).replace(tzinfo=None) == datetime(2024, 1, 31, 6)


def test_a_query_is_awaited(warehouse, mode):
    assert succeeds(warehouse.sql(**mode), on_wait=warehouse.insert) == 7


def test_rendered_values_are_compared_as_their_columns_type_and_stay_text(warehouse):
    warehouse.insert(job=HOSTILE)
    warehouse.insert(job="12", n=8)
    wanted = {"job": HOSTILE, "n": "7", "ratio": "1.50", "made": "2024-01-31T06:00:00"}
    assert lowered(succeeds(warehouse.audit(match=wanted)))["job"] == HOSTILE
    assert succeeds(warehouse.audit(match={"job": "12"}, status_column="n", success_states=["8"]))
    assert is_absent(warehouse.audit(match=wanted | {"ratio": "1.54"}))


async def test_a_batch_goes_by_each_waits_newest_row_round_after_round(warehouse):
    arguments = {"order_by": "n", "failure_states": ["failed"], "deferrable": True}
    runs = {job: defer(warehouse.audit(**arguments, match={"job": job})) for job in ("won", "lost", "again")}
    events = {job: watch(run) for job, run in runs.items()}
    await until(lambda: len(answered()) == 3, timeout=90)
    for status, job, n in [("running", "again", 2), ("success", "again", 1), ("failed", "lost", 2)]:
        warehouse.insert(status, job, n)
    for status, job, n in [("success", "lost", 1), ("success", "won", 2), ("failed", "won", 1)]:
        warehouse.insert(status, job, n)
    assert lowered(runs["won"].resume(await events["won"]).value)["n"] == 2
    assert "a failure state" in str(runs["lost"].resume(await events["lost"]).error)
    assert not events["again"].done()


def test_a_mistake_fails_at_once_and_is_named(warehouse):
    for sensor in (
        warehouse.sql("SELECT 1 FROM WHERE typo"),
        warehouse.sql("SELECT 1 FROM typo"),
        warehouse.audit(audit_table="typo"),
        warehouse.audit(status_column="typo"),
    ):
        message = fails(sensor, on_wait=pytest.fail).rpartition(" on conn_")[2].lower()
        assert "typo" in message or "where" in message
    if warehouse.refused:
        warehouse.define(**warehouse.refused[0])
        assert warehouse.refused[1] in fails(warehouse.audit(), on_wait=pytest.fail)


def test_an_outage_is_waited_out(warehouse):
    warehouse.go_down()
    # BigQuery's client retries by itself for ten minutes.
    limit = 3 if isinstance(warehouse, BigQuery) else 120
    for sensor in warehouse.sql, warehouse.audit:
        message = str(run_sensor(sensor(timeout=0, request_timeout=limit)).error)
        assert "the source gives no answer" in message
        assert ("request_timeout" in message) == (limit == 3)


async def test_a_watcher_announces_new_rows(warehouse, monkeypatch):
    def insert(job, minutes_ago):
        warehouse.insert(job=job, made=f"{datetime.now(UTC) - timedelta(minutes=minutes_ago):%F %T}")

    monkeypatch.setattr(asset_watcher, "SAVE_DELAY", 0)
    insert("there", 1)
    where = {"conn_id": warehouse.conn_id, "audit_table": warehouse.table, "time_column": "made"}
    trigger = triggers.NewAuditRowTrigger(**where, poke_interval=0.1)
    trigger.asset_state_store = store = Store()
    event = asyncio.ensure_future(anext(trigger.run()))
    await until(lambda: store, timeout=90)
    insert("too old", 70)
    insert("late", 50)
    assert lowered((await event).payload)["job"] == "late"


@pytest.mark.parametrize("warehouse", [Databricks], indirect=True)
def test_a_failed_query_leaves_no_session_to_the_garbage_collector(warehouse):
    gc.disable()
    try:
        fails(warehouse.sql("SELECT 1 FROM typo"))
    finally:
        gc.enable()
    opened, closed = (
        sum(name in sent.body for sent in warehouse.server.requests) for name in (b"OpenS", b"CloseS")
    )
    assert opened == closed > 0
