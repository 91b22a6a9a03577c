import tracemalloc
from datetime import date, datetime
from decimal import Decimal

import pytest

from airflow_deferral_provider._airflow.sdk import DAG
from airflow_deferral_provider._backends.database import errors
from airflow_deferral_provider.testing import run_sensor
from tests import backends
from tests.support import defer, fails, is_absent, on, succeeds, until, watch

AUDIT = backends.AUDIT_TABLES
SQL = [backends.PostgresSql, backends.SqliteSql, backends.MariaSql]


@on(*AUDIT)
@pytest.mark.parametrize(
    ("rows", "order_by", "expected"),
    [
        ([("failed", 2), ("success", 1)], None, "success"),
        ([("failed", 2), ("success", 1)], "n", "failed"),
        ([("failed", 1), ("success", 2)], "n", "success"),
        ([("success", 1), ("running", 2)], "n", "skipped"),
        ([("failed", "NULL"), ("success", 1)], "n", "success"),
        ([("success", "NULL")], "n", "success"),
        ([("failed", 1), ("success", 1)], "n", "success"),
        ([("running", 1), ("failed", 2)], None, "failed"),
    ],
)
def test_which_row_decides(backend, rows, order_by, expected):
    backend.insert("success", n=9, day="2024-02-01")
    for status, n in rows:
        backend.insert(status, n=n)
    assert run_sensor(backend.sensor(order_by=order_by, timeout=0, soft_fail=True)).state == expected


@on(backends.PostgresAudit, backends.SqliteAudit)
def test_names_and_values_stay_text(backend, mode):
    table = f'{backend.name} "x"; --'
    quoted = '"' + table.replace('"', '""') + '"'
    backend.execute(f'CREATE TABLE {quoted} ("Order ""By""" text, "t" text)')
    sensor = backend.sensor(
        **mode,
        audit_table=table,
        match={'Order "By"': "' OR '1'='1"},
        status_column="t",
        success_states="it's ok",
    )
    backend.execute(f"INSERT INTO {quoted} VALUES ('other', 'it''s ok')")
    insert = f"INSERT INTO {quoted} VALUES (''' OR ''1''=''1', 'it''s ok')"
    assert succeeds(sensor, on_wait=lambda: backend.execute(insert)) == {
        'Order "By"': "' OR '1'='1",
        "t": "it's ok",
    }


@on(*AUDIT)
@pytest.mark.parametrize(
    "arguments", [{"match": {"typo": 1}}, {"status_column": "typo"}, {"order_by": "typo"}]
)
def test_a_missing_column_is_named(backend, arguments):
    assert "typo" in fails(backend.sensor(**arguments)).rpartition(" on conn_")[2]


@on(backends.PostgresAudit)
@pytest.mark.parametrize(
    ("kind", "stored", "wanted", "near_miss"),
    [
        ("date", "'2024-01-31'", date(2024, 1, 31), "2024-01-30"),
        ("timestamptz", "'2024-01-31 06:00Z'", "2024-01-31T07:00:00+01:00", datetime(2024, 1, 31, 7)),
        ("bigint", "12", "12", 13),
        ("numeric(4, 1)", "1.5", Decimal("1.50"), "1.54"),
        ("boolean", "true", True, "false"),
        ("varchar(3)", "'abc'", "abc", "abcd"),
        ("char(5)", "'abc'", "abc", "a"),
        ("uuid", f"'{'a' * 32}'", "A" * 32, "b" * 32),
    ],
)
def test_values_are_compared_as_the_column_type(backend, kind, stored, wanted, near_miss):
    backend.execute(f"CREATE SCHEMA {backend.name}; CREATE TABLE {backend.name}.log (v {kind}, status int)")
    arguments = {"audit_table": f"{backend.name}.log", "success_states": [0], "deferrable": True}
    insert = f"INSERT INTO {backend.name}.log VALUES ({stored}, 0)"
    assert succeeds(backend.sensor(**arguments, match={"v": wanted}), on_wait=lambda: backend.execute(insert))
    assert is_absent(backend.sensor(**arguments, match={"v": near_miss}))


@on(backends.PostgresAudit)
@pytest.mark.parametrize(
    "extra",
    [
        {"connect_timeout": 5, "keepalives_idle": 30, "cursor": "dictcursor", "sslmode": "disable"},
        {"options": "-c timezone=UTC", "application_name": "waiting"},
        {"gssencmode": "disable", "cursor": "dictcursor"},
        {"cursor": "namedtuplecursor"},
    ],
)
def test_libpq_options_in_the_connection_work(backend, extra):
    backend.redefine(extra=extra)
    backend.check(succeeds(backend.sensor(deferrable=True), on_wait=backend.arrive))


@on(backends.PostgresAudit, backends.PostgresSql)
@pytest.mark.parametrize(
    ("change", "word"), [({"schema": "no_db"}, "no_db"), ({"extra": {"sslmode": "require"}}, "SSL")]
)
def test_a_connection_that_cannot_work_fails_at_once(backend, change, word):
    backend.redefine(**change)
    assert word in fails(backend.sensor(), on_wait=pytest.fail)


@on(backends.SqliteAudit)
@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"match": {}}, "at least one column"),
        ({"match": {"day": None}}, "match['day'] needs a value"),
        ({"match": {"day": [1, 2]}}, "single value"),
        ({"success_states": []}, "at least one value"),
        ({"failure_states": ["success"]}, "overlap"),
        ({"audit_table": "ops."}, "schema.table"),
    ],
)
def test_bad_arguments_are_named(backend, arguments, complaint):
    assert complaint in fails(backend.sensor(**arguments))


@on(*SQL)
@pytest.mark.parametrize(("cell", "five"), [("NULL", "5"), ("0", "5"), ("''", "'5'")])
def test_a_false_first_cell_is_not_yet(backend, mode, cell, five):
    sql = f"SELECT CASE WHEN count(*) > 0 THEN {five} ELSE {cell} END FROM {backend.name}"
    assert is_absent(backend.sensor(sql=sql, parameters=None))
    assert int(succeeds(backend.sensor(**mode, sql=sql, parameters=None), on_wait=backend.arrive)) == 5


@on(*SQL)
def test_a_sql_file_with_a_percent_sign_and_a_rendered_date(backend, mode, tmp_path):
    (tmp_path / "q.sql").write_text(
        f"SELECT job FROM {backend.name} WHERE job LIKE 'ord%' AND day = '{{{{ ds }}}}';\n"
    )
    dag = DAG("files", template_searchpath=str(tmp_path))
    sensor = backend.sensor(**mode, sql="q.sql", parameters=None, dag=dag)
    assert succeeds(sensor, context={"ds": "2024-01-31"}, on_wait=backend.arrive) == "orders"


@on(backends.PostgresSql)
def test_parameters_and_results_keep_the_hooks_types(backend, mode):
    seen = []
    sensor = backend.sensor(
        **mode,
        sql=f"SELECT day, %(price)s * n FROM {backend.name} WHERE day = %(day)s + 1 AND n = ANY(%(ns)s)",
        parameters={"day": date(2024, 1, 30), "price": Decimal("0.5"), "ns": [7, 8]},
        selector=tuple,
        success=lambda row: seen.append(row) or True,
    )
    assert succeeds(sensor, on_wait=backend.arrive) == ["2024-01-31", 3.5]
    assert seen == [(date(2024, 1, 31), Decimal("3.5"))]


@on(*SQL)
def test_failure_and_fail_on_empty(backend, mode):
    assert "met by 7" in fails(backend.sensor(**mode, failure=lambda n: n == 7), on_wait=backend.arrive)
    sensor = backend.sensor(**mode, fail_on_empty=True, success=lambda n: n > 7)
    assert "no rows" in fails(sensor, on_wait=backend.remove)


@on(backends.PostgresSql, backends.PostgresAudit, backends.MariaSql, backends.MariaAudit)
async def test_the_connection_is_reused_and_holds_no_transaction(backend):
    run = defer(backend.sensor())
    connections, requests = backend.proxy.connections, backend.proxy.requests
    event = watch(run)
    await until(lambda: backend.proxy.requests > requests + 25)
    assert backend.proxy.connections <= connections + 1
    assert not backend.execute(backend.open_transactions)
    backend.arrive()
    assert (await event)["status"] == "found"


@on(backends.PostgresSql)
@pytest.mark.parametrize(
    "sql", ["SET search_path TO nowhere; ", "SELECT set_config('search_path', '', false) = 'x'"]
)
async def test_one_waits_settings_do_not_reach_anothers_query(backend, configure, sql):
    configure(max_concurrent_requests=1)
    setter = defer(backend.sensor(sql=sql, parameters=None))
    run = defer(backend.sensor())
    requests = backend.proxy.requests
    _, event = watch(setter), watch(run)
    await until(lambda: backend.proxy.requests > requests + 25)
    backend.arrive()
    assert (await event)["status"] == "found"


@on(backends.SqliteSql)
def test_a_connection_that_is_no_database_is_refused(backend):
    backend.redefine(conn_type="redis")
    assert "must be to a database" in fails(backend.sensor())


@on(backends.SqliteSql, backends.SqliteAudit)
def test_a_secret_of_several_lines_shows_in_no_message(backend, logs, secret):
    key = secret("-----BEGIN-----\n  tell-nobody\n-----END-----")
    if isinstance(backend, backends.Sql):
        sensor = backend.sensor(sql=f"SELECT 0, '{key}'", parameters=None, timeout=0)
    else:
        backend.insert(key)
        sensor = backend.sensor(timeout=0)
    everything = str(run_sensor(sensor).error) + "".join(logs.at())
    assert "***" in everything
    assert "tell-nobody" not in everything


@on(backends.PostgresAudit)
@pytest.mark.parametrize(
    ("kind", "stored", "wanted", "other"),
    [
        ("numeric(3, 1)", "1", 1, "1.04"),
        ("int", "1", "1.0", 2),
        ("real", "0.1", 0.1, 0.2),
        ("boolean", "true", "t", False),
        ("char(9)", "'done'", "done ", "don"),
        ("varchar(4)", "'done'", "done", "done!"),
        ("text", "'1'", 1, "1.0"),
        ("ENUM", "'done'", "done", "not one of its labels"),
    ],
)
def test_a_status_is_compared_as_its_columns_type(backend, mode, kind, stored, wanted, other):
    backend.execute(f"CREATE TYPE {backend.name}_state AS ENUM ('done')")
    backend.execute(f"ALTER TABLE {backend.name} ADD state {kind.replace('ENUM', backend.name + '_state')}")
    backend.arrive()
    arguments = {**mode, "status_column": "state", "failure_states": ["failed"]}
    update = f"UPDATE {backend.name} SET state = {stored}"
    assert succeeds(
        backend.sensor(**arguments, success_states=[wanted]), on_wait=lambda: backend.execute(update)
    )
    assert is_absent(backend.sensor(**arguments, success_states=[other]))


@on(backends.PostgresAudit)
def test_a_success_state_that_the_column_cannot_hold_fails_at_once(backend):
    assert "n holds integer, which 'success' is not" in fails(backend.sensor(status_column="n"))


@on(backends.PostgresAudit, backends.PostgresSql)
def test_libpqs_environment_and_a_list_of_hosts_work_as_for_the_hook(backend, mode, monkeypatch):
    backend.execute(f"CREATE SCHEMA {backend.name}; ALTER TABLE {backend.name} SET SCHEMA {backend.name}")
    monkeypatch.setenv("PGOPTIONS", f"-c search_path={backend.name}")
    backend.redefine(host="/no/such/folder,127.0.0.1")
    backend.check(succeeds(backend.sensor(**mode), on_wait=backend.arrive))


@on(backends.PostgresAudit, backends.PostgresSql)
def test_a_unix_socket_that_is_down_is_an_outage_whatever_its_name(backend, tmp_path):
    backend.redefine(host=str(tmp_path / "password authentication"))
    assert "gives no answer" in fails(backend.sensor(timeout=0))


@pytest.mark.parametrize(
    ("message", "passing"),
    [
        ('could not translate host name "authentication.example" to address', True),
        ("Adaptive Server is unavailable or does not exist (authentication.example)", True),
        ("Max retries exceeded with url: /oauth/token", True),
        ('password authentication failed for user "x"', False),
        ('database "x" does not exist', False),
    ],
)
def test_names_in_a_message_do_not_make_it_a_refusal(message, passing):
    error = type("OperationalError", (Exception,), {"__module__": "driver"})(message)
    assert errors.is_outage(error, ["authentication.example"]) is passing


SERIES = {
    backends.PostgresSql: "SELECT n, repeat('x', 200) FROM generate_series(1, {}) n",
    backends.MariaSql: "SELECT seq AS n, repeat('x', 200) FROM seq_1_to_{}",
    backends.SqliteSql: "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < {}) "
    "SELECT n, hex(zeroblob(100)) FROM c",
}


@on(*SQL)
def test_only_the_first_row_is_kept(backend):
    if backend.proxy:  # which runs in this process, and buffers
        backend.redefine(port=backend.server.port)

    def first_of(rows):
        sql = f"{SERIES[type(backend)].format(rows)} ORDER BY n DESC -- the newest"
        return succeeds(backend.sensor(sql=sql, parameters=None))

    assert [first_of(rows) for rows in (1, 1000, 1001)] == [1, 1000, 1001]
    tracemalloc.start()
    try:
        assert first_of(100_000) == 100_000
        assert tracemalloc.get_traced_memory()[1] < 5e6  # of 30 MB
    finally:
        tracemalloc.stop()


@on(backends.PostgresSql)
def test_postgres_does_not_send_the_rest_of_a_huge_result(backend, mode):
    """The driver's own buffer is not Python's memory. This result has a hundred gigabytes."""
    sql = f"SELECT n, repeat('x', 100), generate_series(1, 1000000000) FROM {backend.name}"
    assert succeeds(backend.sensor(**mode, sql=sql, parameters=None), on_wait=backend.arrive) == 7


@on(backends.PostgresSql)
@pytest.mark.parametrize(
    "sql",
    [
        "WITH w AS (UPDATE {} SET n = n + 1 RETURNING n) SELECT n FROM w",
        "UPDATE {} SET n = n + 1 RETURNING n",
    ],
)
def test_a_statement_that_writes_runs_once(backend, sql):
    backend.arrive()
    assert succeeds(backend.sensor(sql=sql.format(backend.name), parameters=None)) == 8


@on(backends.PostgresAudit, backends.SqliteAudit)
def test_a_percent_sign_in_a_name(backend):
    backend.execute(f'''CREATE TABLE "{backend.name}%s" AS SELECT 1 AS "100%", 'success' AS status''')
    sensor = backend.sensor(audit_table=f"{backend.name}%s", match={"100%": 1}, order_by="100%")
    assert succeeds(sensor) == {"100%": 1, "status": "success"}


@on(backends.PostgresSql, backends.PostgresAudit)
async def test_a_hook_that_changes_its_connection_works_round_after_round(backend, monkeypatch):
    """Up to amazon 9.25, Redshift's does with `iam`."""
    import redshift_connector
    from airflow.providers.amazon.aws.hooks.redshift_sql import RedshiftSQLHook

    logins = []

    def token(hook, connection):
        logins.append(connection.login)
        connection.login = f"IAM:{connection.login}"
        return connection.login, "token", backend.server.port

    monkeypatch.setattr(RedshiftSQLHook, "get_iam_token", token)
    monkeypatch.setattr(redshift_connector, "connect", lambda **_: backend.server.connect())
    backend.redefine(conn_type="redshift", extra={"iam": True})
    run = defer(backend.sensor())
    event = watch(run)
    await until(lambda: len(logins) > 6)
    backend.arrive()
    backend.check(run.resume(await event).value)
    assert set(logins) == {backend.server.login}
