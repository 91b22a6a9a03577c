"""Triggerers that are alive but lack what the worker has. A task's queue picks its triggerer."""

import pytest

from dev.harness.airflow import COMMANDS, connection_env
from dev.harness.proxy import Proxy
from tests.e2e.world import FAULT_DAGS, wait_for_log

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(600)]

WARNINGS = {
    "no_credentials": "This worker reached the source, but the triggerer could not",
    "no_route": "This worker reached the source, but the triggerer could not",
    "no_extra": "This worker reached the source, but the triggerer could not",
    "no_mount": "The triggerer may not see the folder that this worker sees",
    "no_package": "The trigger could not run",
    "unserved": "No triggerer reported",
}
SITECUSTOMIZE = """
import sys
from airflow_deferral_provider._contract import pace
pace.SAFETY_INTERVAL = 45.0  # Five minutes is long for a test.
sys.modules[{module!r}] = None
"""


def without(module, folder):
    """The environment of a Python in which importing the module fails."""
    (folder / "sitecustomize.py").write_text(SITECUSTOMIZE.format(module=module))
    return {"PYTHONPATH": str(folder)}


def hiding(folder):
    """Runs a command for which the folder is there, but empty."""
    return ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', folder]


def serving(queue):
    return [*COMMANDS["triggerer"], "--queues", queue]


@pytest.fixture(scope="module")
def run(world, tmp_path_factory):
    with (
        Proxy(world.moto.port) as dead_end,
        world.airflow(
            FAULT_DAGS / "unfit_triggerers.py", AIRFLOW__TRIGGERER__QUEUES_ENABLED="True"
        ) as airflow,
    ):
        dead_end.fail("refuse")
        s3 = world.moto.connection()
        s3["extra"]["endpoint_url"] = f"http://127.0.0.1:{dead_end.port}"
        unfit = connection_env(
            {"aws_default": s3, "warehouse": world.postgres.connection(password="outd4ted")}
        )
        unfit |= without("redis", tmp_path_factory.mktemp("unfit"))
        bare = without("airflow_deferral_provider.triggers", tmp_path_factory.mktemp("bare"))
        airflow.start("api-server", "dag-processor", "scheduler")
        airflow.start("triggerer:unfit", command=serving("unfit"), env=unfit, prefix=hiding(world.files))
        airflow.start("triggerer:bare", command=serving("bare"), env=bare)

        run = airflow.trigger("unfit")["unfit"]
        run.wait("deferred", *WARNINGS)
        world.put("ready")
        # These triggers fail at once. The data comes only after the worker has fallen back to poking.
        run.wait("deferred", "no_credentials", "no_extra", "no_package", times=2)
        world.postgres.execute("INSERT INTO load_audit VALUES ('orders', '2025-03-04', 'success')")
        world.redis.client().set("ready", 1)
        run.wait("deferred", "no_mount", times=2)
        world.touch("ready")
        run.finish()
        yield run


@pytest.mark.parametrize("task_id", WARNINGS)
def test_the_task_succeeds_with_a_warning(run, task_id):
    task = run.task(task_id)
    assert (task.state, task.try_number) == ("success", 1)
    assert task.history.count("running") <= 3
    wait_for_log(run, task_id, WARNINGS[task_id])


def test_a_file_that_the_triggerer_cannot_see_is_found_by_a_worker(run, world):
    assert run.xcom("no_mount") == [str(world.files / "ready")]


def test_a_timeout_on_a_queue_that_nobody_serves_says_so(run):
    assert run.task("unserved_absent").history == ["running", "deferred", "running", "failed"]
    wait_for_log(run, "unserved_absent", "No triggerer reported")
