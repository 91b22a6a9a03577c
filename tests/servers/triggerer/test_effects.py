"""A check that changes something is one wait's own, and is done once."""

import asyncio
import json

import pytest
from aiohttp import web

from airflow_deferral_provider._backends.database.traits import traits_of
from airflow_deferral_provider.sensors import SqlSensor, deferrable
from airflow_deferral_provider.testing import FakeClock, run_sensor
from dev.harness.api import Api
from tests import backends
from tests.support import answered, defer, fails, on, until, watch

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("sql", "writes"),
    [
        ("select 1 from log where op in ('I', 'insert') -- update\n/* delete */", False),
        ('SELECT "update", `delete`, t.insert, $a$ merge $a$ FROM t WHERE x = %(into)s;', False),
        ("\ufeff(SELECT 1) UNION (SELECT 2)", False),
        ("SET search_path = sales; WITH a AS (SELECT 1) SELECT * FROM a", False),
        ("SHOW PARTITIONS sales", False),
        ("# update this\nSELECT 1", False),
        ("WITH a AS (SELECT 1 # 2), b AS (DELETE FROM t RETURNING id) SELECT * FROM b", True),
        ("update t set a = 1 returning id", True),
        ("/* SELECT */ REPLACE INTO t VALUES (1)", True),
        ("WITH a AS (DELETE FROM t RETURNING id) SELECT * FROM a", True),
        ("SELECT 1; TRUNCATE t", True),
        ("SELECT * INTO copy FROM t", True),
        ("SELECT id FROM t FOR UPDATE SKIP LOCKED", True),
        ("SELECT nextval('s')", True),
        ("SELECT s.NEXTVAL FROM dual", True),
        ("SELECT NEXT VALUE FOR s", True),
        ("CALL claim()", True),
        ("DECLARE @id int EXEC claim @id OUTPUT SELECT @id", True),
        (r"WITH a AS (SELECT '\'), b AS (DELETE FROM t RETURNING 'x') SELECT 1", True),
    ],
)
def test_which_statements_write(sql, writes):
    assert traits_of(sql).writes is writes


def claiming(backend, **arguments):
    oldest = f"SELECT min(n) FROM {backend.name} WHERE status = 'new'"
    sql = f"UPDATE {backend.name} SET status = 'mine' WHERE status = 'new' AND n = ({oldest}) RETURNING n"
    return backend.sensor(sql=sql, parameters=None, **arguments)


def offer(backend, *numbers):
    backend.execute(
        f"INSERT INTO {backend.name} (status, n) VALUES " + ", ".join(f"('new', {n})" for n in numbers)
    )


def unclaimed(backend):
    return sorted(n for (n,) in backend.execute(f"SELECT n FROM {backend.name} WHERE status = 'new'"))


def queue_of(server, *replies):
    """Each request takes one."""
    waiting = list(replies)
    server.handlers["/ready"] = lambda _: (
        web.json_response(waiting.pop(0)) if waiting else web.Response(status=404)
    )
    return waiting


@on(backends.PostgresSql)
async def test_two_waits_with_one_statement_claim_a_row_each(backend):
    runs = [defer(claiming(backend)) for _ in range(2)]
    events = [watch(run) for run in runs]
    await until(lambda: len(answered()) == 2)
    offer(backend, 7, 8, 9)
    assert sorted([run.resume(await event).value for run, event in zip(runs, events, strict=True)]) == [7, 8]
    assert unclaimed(backend) == [9]


@on(backends.Http)
@pytest.mark.parametrize(("method", "left"), [("POST", 1), ("DELETE", 1), ("GET", 2)])
async def test_only_a_get_or_a_head_is_shared(backend, method, left):
    runs = [defer(backend.sensor(method=method, poke_interval=10**6)) for _ in range(2)]
    waiting = queue_of(backend.server, 1, 2, 3)
    await asyncio.gather(*map(watch, runs))
    assert len(waiting) == left


@on(backends.PostgresSql)
@pytest.mark.parametrize("value", ["x" * 100_000, "a-known-s3cret"], ids=["large", "secret"])
def test_a_result_that_no_event_shows_is_not_read_again(backend, value, secret):
    secret("a-known-s3cret")
    backend.execute(f"CREATE TABLE {backend.name}_queue (item text)")
    run = defer(backend.sensor(sql=f"DELETE FROM {backend.name}_queue RETURNING item", parameters=None))
    backend.execute(f"INSERT INTO {backend.name}_queue VALUES ('{value}')")
    assert run.finish().value == value
    assert value[:20] not in json.dumps(run.events)


@on(backends.PostgresSql)
@pytest.mark.parametrize("code", ["callable", "poke", "hook", "adopted"])
def test_workers_poke_where_users_code_must_see_the_result(backend, code, logs):
    from airflow.providers.common.sql.sensors.sql import SqlSensor as Official

    class Poking(SqlSensor):
        def poke(self, context):
            return super().poke(context)

    class Hooked(SqlSensor):
        def _get_hook(self):
            return super()._get_hook()

    backend.sensor_class = {"poke": Poking, "hook": Hooked}.get(code, SqlSensor)
    sensor = claiming(backend, success=bool if code == "callable" else None, deferrable=True, timeout=600)
    if code == "adopted":
        sensor = deferrable(Official)(task_id="claim", conn_id=sensor.conn_id, sql=sensor.sql, timeout=600)
    run = run_sensor(sensor, on_wait=lambda: offer(backend, 7, 8), clock=FakeClock())
    assert (run.state, run.value, unclaimed(backend)) == ("success", None if code == "adopted" else 7, [8])
    assert ("may change something" in "".join(logs.at()), code == "adopted") == (True, not run.triggers)


@on(backends.Http)
@pytest.mark.parametrize(
    ("reply", "message"), [({"ok": "no"}, "`ok == 'no'` holds"), ({"ok": 1}, "cannot be applied")]
)
def test_a_failure_is_not_confirmed_by_a_second_request(backend, reply, message):
    tests = {"failure_when": "ok == 'no'", "success_when": "length(ok) > `0`"}
    sensor = backend.sensor(method="POST", **tests, deferrable=True)
    assert message in fails(sensor, on_wait=lambda: queue_of(backend.server, reply, {"ok": "yes"}))


@on(backends.Http)
def test_an_adopted_sensor_that_posts_stays_as_it_is(backend, logs):
    from airflow.providers.http.sensors.http import HttpSensor

    arguments = {name: backend.arguments[name] for name in ("http_conn_id", "endpoint")}
    sensor = deferrable(HttpSensor)(task_id="claim", method="post", timeout=600, **arguments)
    run = run_sensor(sensor, on_wait=lambda: queue_of(backend.server, 1), clock=FakeClock())
    assert (run.state, run.triggers) == ("success", [])
    assert "may change something" in "".join(logs.at("INFO"))


@on(backends.PostgresSql)
@pytest.mark.parametrize("cut_short_by", ["patience", "the deadline"])
def test_a_slow_write_is_left_to_end(backend, cut_short_by, monkeypatch):
    monkeypatch.setattr("airflow_deferral_provider._triggerer.scheduler.group.PATIENCE", 0.3)
    backend.execute(f"CREATE SEQUENCE {backend.name}_tries")
    # It finds nothing for the worker, nor for the trigger's first check.
    sql = f"SELECT n * (n > 2)::int FROM nextval('{backend.name}_tries') n, pg_sleep(2 * (n > 2)::int)"
    run = defer(backend.sensor(sql=sql, parameters=None, timeout=60 if cut_short_by == "patience" else 1.9))
    assert run.finish().value == 3


@on(backends.Http)
def test_nothing_is_sent_to_another_server_than_the_workers(backend, stack):
    run, other = defer(backend.sensor(method="POST")), stack.enter_context(Api())
    backend.redefine(**other.connection())
    assert "another address" in run.run_trigger()["error"]
    assert other.requests == []


@on(backends.PostgresSql, backends.MariaSql)
async def test_a_function_that_writes_is_left_to_workers(backend, logs):
    name, claim = backend.name, f"UPDATE {backend.name} SET status = 'mine' WHERE n = found"
    pick = f"SELECT min(n) INTO found FROM {name} WHERE status = 'new'"
    body = f"BEGIN DECLARE found int; {pick}; {claim}; RETURN found; END"
    if not isinstance(backend, backends.OnMariaDb):
        body = f"LANGUAGE plpgsql AS $$ DECLARE found int; {body.replace('DECLARE found int;', '')} $$"
    backend.execute(f"CREATE FUNCTION {name}_claim() RETURNS int {body}".replace("found", "taken"))
    runs = [defer(backend.sensor(sql=f"SELECT {name}_claim()", parameters=None)) for _ in range(2)]
    offer(backend, 7, 8, 9)
    events = await asyncio.gather(*map(watch, runs))
    assert [run.resume(event).value for run, event in zip(runs, events, strict=True)] == [7, 8]
    assert "a function in the query writes" in logs.warnings[0]


@on(backends.PostgresSql, backends.MariaSql)
async def test_a_query_is_cancelled_only_on_its_own_server(backend, stack):
    """Behind a balancer, the connection that cancels may reach a server where a stranger has that number."""
    from airflow_deferral_provider._airflow.sdk import BaseHook
    from airflow_deferral_provider._backends.database.sessions import KeptSession
    from airflow_deferral_provider._backends.database.streaming import Query

    def hook():
        return BaseHook.get_connection(backend.arguments["conn_id"]).get_hook()

    ours, stranger = KeptSession(hook), KeptSession(hook)
    for session in (ours, stranger):
        stack.callback(session.disconnect)
        session.query(Query("SELECT 1"))
    slow = asyncio.create_task(asyncio.to_thread(stranger.query, Query(f"SELECT {backend.sleep}")))
    await until(backend.slow_queries)
    (find, _, stop), (_, as_ours_was, _) = stranger._cancelling, ours._cancelling
    ours._cancelling = find, as_ours_was, stop
    ours.cancel()
    assert backend.slow_queries()
    stranger.cancel()
    await asyncio.gather(slow, return_exceptions=True)
    assert not backend.slow_queries()
