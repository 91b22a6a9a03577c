"""Official job operators end alike with `adopt_operators` on and off, and while it is turned off."""

import pytest

from dev.harness.airflow import COMPONENTS, connection_env
from dev.harness.aws_jobs import AwsJobs
from tests.e2e.world import DEFERRED_ONCE, FAULT_DAGS, POKED, wait_for_log

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(900)]

NAMED = [f"job_operators.Checked{kind}" for kind in ("Step", "Query", "Container", "Batch")]
SETTINGS = {
    "AIRFLOW__DEFERRAL__ADOPT_OPERATORS": ", ".join(["*", *NAMED]),
    "AIRFLOW__DEFERRAL__ADOPT_DAGS": "!as_before",
    "AIRFLOW__CORE__PARALLELISM": "14",
}
STAYING = {
    "not_named": "Checked.execute() has code of its own around super().execute()",
    "plain_query": "the job would go on when a deferred task is cleared or marked",
}
OTHER_DAGS = ("dag_run", "dag_run_fails")


@pytest.fixture(scope="module")
def aws():
    with AwsJobs() as server:
        server.refused.add("triggerer-key")
        yield server


@pytest.fixture(scope="module")
def airflow(world, aws):
    connections = world.connections | dict.fromkeys(("aws_default", "lacking"), aws.connection())
    with world.airflow(FAULT_DAGS / "job_operators.py", connections=connections, **SETTINGS) as airflow:
        airflow.start()
        yield airflow


def endings(airflow, world, aws, dag_id):
    """Runs the DAG. Returns the run and, by task: its state, result and deeds, and what became of its job."""
    run = airflow.trigger(dag_id)[dag_id]
    airflow.wait(run.tasks, "the run's tasks")
    for name in (task.task_id for task in run.tasks() if task.task_id not in OTHER_DAGS):
        airflow.wait(lambda name=name: f"{dag_id}.{name}" in aws.states, f"the job of {name}")
        if dag_id == "adopted" and name not in STAYING:
            run.wait("deferred", name)
        if name != "query_times_out":
            aws.end(f"{dag_id}.{name}", "failed" if "fails" in name else "succeeded")
    run.finish(timeout=300)
    return run, {
        task.task_id: (
            task.state,
            str(run.xcom(task.task_id)).replace(dag_id, ""),
            [deed.decode() for deed in world.redis.client().lrange(f"{dag_id}/{task.task_id}", 0, -1)],
            aws.starts[f"{dag_id}.{task.task_id}"],
            aws.states.get(f"{dag_id}.{task.task_id}"),
        )
        for task in run.tasks()
    }


def test_every_job_ends_as_it_did_before(airflow, world, aws):
    _, before = endings(airflow, world, aws, "as_before")
    run, after = endings(airflow, world, aws, "adopted")

    differing = [name for name in before if before[name] != after[name]]
    assert not differing, "\n".join(f"{before[n]}\n{after[n]}\n{run.log(n)[-4000:]}" for n in differing)
    assert after["query"] == (
        "success",
        "{'checked': '.query'}",
        ["pre_execute", "checked True"],
        1,
        "succeeded",
    )
    assert after["checked_step_fails"] == ("failed", "None", ["pre_execute", "cleaned up"], 1, "failed")
    assert after["query_times_out"] == ("failed", "None", ["pre_execute"], 1, "stopped")
    assert [after[name][0] for name in OTHER_DAGS] == ["success", "failed"]
    assert {task.task_id for task in run.tasks() if "deferred" not in task.history} == STAYING.keys()
    for name, reason in STAYING.items():
        wait_for_log(run, name, reason)


def test_jobs_that_end_at_once_fail_no_task(airflow):
    run = airflow.trigger("quick")["quick"]
    run.finish()
    assert [task.history for task in run.tasks()] == [POKED] * 8


def test_turning_it_off_loses_neither_the_job_nor_the_rest_of_execute(airflow, world, aws):
    run = airflow.trigger("switched_off")["switched_off"]
    run.wait("deferred", "step", "checked_step", "triggerer_is_refused")
    restarted = [name for name in COMPONENTS if name != "api-server"]
    airflow.stop(*restarted)
    off = {"AIRFLOW__DEFERRAL__ADOPT_OPERATORS": ""}
    airflow.start(*(name for name in restarted if name != "triggerer"), env=off)
    airflow.start("triggerer", env=off | connection_env({"lacking": aws.connection(login="triggerer-key")}))
    wait_for_log(run, "triggerer_is_refused", "so this worker looks at the job", timeout=180)
    for task in run.tasks():
        aws.end(f"switched_off.{task.task_id}")

    assert run.finish() == "success"
    assert [task.history for task in run.tasks()] == [DEFERRED_ONCE] * 3
    assert [aws.starts[f"switched_off.{task.task_id}"] for task in run.tasks()] == [1] * 3
    assert run.xcom("step") == ["switched_off.step"]
    for name in ("checked_step", "triggerer_is_refused"):
        assert run.xcom(name) == {"checked": f"['.{name}']"}
        assert world.redis.client().lrange(f"switched_off/{name}", 0, -1) == [b"checked True"]
