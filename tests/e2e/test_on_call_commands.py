"""Following a wait to its cause, checking it and releasing it from a terminal. The tests run in order."""

import getpass
import json

import pytest

from tests.e2e import on_call
from tests.e2e.open_waits import command
from tests.e2e.world import wait_for_log

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def airflow(world):
    with world.airflow(on_call.DAG_FILE) as airflow:
        airflow.start()
        yield airflow


@pytest.fixture(scope="module")
def runs(world, airflow):
    return on_call.open_them(world, airflow)


def waits_of(airflow):
    return {wait["task_id"]: wait for wait in command(airflow, "waits", "--json")[1]["waits"]}


def chain_of(wait):
    return [(step["name"], step["kind"]) for step in wait["blocked_by"]]


def test_each_wait_on_another_dag_leads_to_its_root(airflow, runs):
    waits = waits_of(airflow)
    to_the_file = [("ingest.tables.load", "behind"), ("ingest.raw", "waiting")]
    assert chain_of(waits["wait"]) == to_the_file
    assert chain_of(waits["adopted"]) == [("mart", "behind"), ("mart.wait", "waiting"), *to_the_file]
    assert chain_of(waits["on_failure"]) == [("broken.publish", "behind"), ("broken.extract", "failed")]
    assert chain_of(waits["on_no_run"]) == [("broken", "no_run")]
    assert (chain_of(waits["hen_waits"])[-1][1], waits["hen_waits"]["circular"]) == ("circle", True)
    assert waits["raw"]["since"] < waits["official"]["deadline"]
    assert (bool(waits["raw"]["usually_ends_at"]), waits["wait"]["usually_ends_at"]) == (True, None)
    status, table = command(airflow, "waits", "--dag", "hen")
    assert (status, "circle" in table) == (1, True)


def test_data_that_has_come_waits_for_a_slot(world, airflow, runs):
    on_call.resize_the_pool(airflow, 0)
    on_call.put(world, "pooled/b.csv")
    airflow.wait(lambda: runs["pooled"].task("files").state == "scheduled", "the files to be found")
    waits = waits_of(airflow)
    assert (waits["files"]["found"], waits["files"]["held_by"]) == (True, "pool_full")
    assert (waits["files"]["answer"], chain_of(waits["on_pooled"])) == (None, [("pooled.files", "pool_full")])
    on_call.resize_the_pool(airflow, 1)
    runs["stuck"].wait("success", "on_pooled")


def test_a_check_keeps_the_try_and_its_deadline(airflow, runs):
    run, before = runs["ingest"], waits_of(airflow)["raw"]
    deferrals = run.task("raw").history.count("deferred")
    status, report = command(airflow, "check", "--dag", "ingest", "--task", "raw", "--json")
    assert (status, [each["task_id"] for each in report["woken"]]) == (0, ["raw"])
    run.wait("deferred", "raw", times=deferrals + 1)
    after = waits_of(airflow)["raw"]
    assert [after[name] for name in ("try_number", "since", "deadline")] == [
        1,
        before["since"],
        before["deadline"],
    ]
    wait_for_log(run, "raw", f"{getpass.getuser()} has asked for a check")


def test_checking_all_wakes_every_wait_of_ours_and_no_other(airflow, runs):
    def deferrals():
        tasks = [task for run in runs.values() for task in run.tasks() if task.state == "deferred"]
        return {(task.task_id, task.map_index): task.history.count("deferred") for task in tasks}

    before = deferrals()
    status, output = command(airflow, "check", "--all")
    assert (status, "Left 2 waits alone: its wait does not run through this package" in output) == (0, True)
    expected = {task: count + (task[0] not in ("official", "unrelated")) for task, count in before.items()}
    airflow.wait(lambda: deferrals() == expected, "each wait to defer again")
    assert "stopped reporting" not in runs["various"].log("consumer")


def test_a_check_loses_nothing_that_a_helper_is_just_taking(world, airflow, runs):
    run, redis = runs["various"], world.redis.client()
    # The command takes seconds to start, so the task is woken from a process that is ready.
    script = """
from airflow.providers.redis.hooks.redis import RedisHook
from airflow_deferral_provider._contract.events import CheckNow
from airflow_deferral_provider._status import actions
[wait] = actions.find(actions.Selection("various", "consumer"))
redis = RedisHook().get_conn()
redis.rpush("queue", "the only item")
while redis.llen("queue"):
    pass
assert actions.wake(wait, CheckNow("a test")) is None
"""
    airflow.process("waker", ["python", "-c", script]).finish()
    run.wait("success", "consumer")
    assert (run.xcom("consumer"), redis.llen("queue")) == ("the only item", 0)
    wait_for_log(run, "consumer", "a test has asked for a check")


def test_a_release_gives_a_value_even_where_the_sensor_returns_none(airflow, runs):
    arguments = ["--dag", "board", "--reason", "mart is not needed", "--value", '{"rows": 0}']
    assert command(airflow, "release", *arguments)[0] == 0
    runs["board"].wait("success", "adopted")
    assert runs["board"].xcom("adopted") == {"rows": 0}


def test_a_release_ends_the_task_with_what_has_come(world, airflow, runs):
    run, reason = runs["ingest"], "Acme sends only one file today"
    arguments = ["release", "--dag", "ingest", "--task", "raw", "--run", run.run_id, "--reason", reason]
    assert command(airflow, *arguments)[0] == 0
    assert (run.finish(), run.xcom("tables.load"), runs["mart"].finish()) == ("success", 1, "success")
    assert command(airflow, *arguments) == (1, "No such task is waiting.\n")

    wait_for_log(run, "raw", f"{getpass.getuser()} has released this wait: {reason}")
    _, (dag_id, task_id, user, extra) = on_call.audit_log(airflow, "deferral.release")
    assert (dag_id, task_id, user, json.loads(extra)["reason"]) == (
        "ingest",
        "raw",
        getpass.getuser(),
        reason,
    )
    assert world.redis.client().lrange("notes", 0, -1).count(f"callback of {run.run_id}".encode()) == 1
    [(table,)] = airflow.db.query("SELECT tablename FROM pg_tables WHERE tablename ~ '^(as|data)set_event$'")
    assert airflow.db.query(f"SELECT count(*) FROM {table} WHERE source_run_id = %s", [run.run_id]) == [(1,)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check"], "Name the waits with --dag"),
        (["check", "--all", "--dag", "hen"], "does not go with"),
        (["check", "--dag", "hens"], "knows no DAG 'hens'"),
        (["release", "--dag", "hen"], "required: --reason"),
        (["release", "--dag", "hen", "--reason", " "], "needs a reason"),
        (["release", "--dag", "hen", "--reason", "r", "--value", "done"], "is not JSON"),
    ],
)
def test_misuse_wakes_nothing(airflow, runs, arguments, message):
    status, output = command(airflow, *arguments)
    assert (status, message in output, runs["hen"].task("hen_waits").state) == (2, True, "deferred")
