"""CeleryExecutor on Redis, with a worker for each of two queues."""

import pytest

from tests.e2e.world import DEFERRED_ONCE, FAULT_DAGS

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(600)]


def start_worker(airflow, name, queue):
    options = ["--queues", queue, "--celery-hostname", name, "--pid", airflow.home / f"{name}.pid"]
    command = ["airflow", "celery", "worker", "--concurrency", 1, "--skip-serve-logs", *options]
    airflow.spawn(name, command, {"WORKER": name})


def test_a_task_resumes_on_another_worker_of_its_own_queue(world):
    env = {
        "AIRFLOW__CORE__EXECUTOR": "CeleryExecutor",
        "AIRFLOW__CELERY__BROKER_URL": f"redis://127.0.0.1:{world.redis.port}/1",
        "AIRFLOW__CELERY__OPERATION_TIMEOUT": "60",  # One second by default, and the machine is busy.
        "AIRFLOW__CELERY__SYNC_PARALLELISM": "1",
        "NOTES": str(world.files),
    }
    with world.airflow(FAULT_DAGS / "queues.py", **env) as airflow:

        def worker_of(task_id):
            note = world.files / task_id
            return airflow.wait(lambda: note.exists() and note.read_text(), f"the callback of {task_id}")

        start_worker(airflow, "red-1", "red")
        start_worker(airflow, "blue-1", "blue")
        airflow.start()
        run = airflow.trigger("queues")["queues"]
        run.wait("deferred", "red", "blue")
        # Until then the worker still holds the message, and the executor takes the task for running.
        reported = "SELECT count(*) = 2 FROM celery_taskmeta WHERE status = 'SUCCESS'"
        airflow.wait(lambda: airflow.db.query(reported)[0][0], "both workers to report")
        airflow.kill("red-1")
        world.redis.client().set("ready", 1)

        assert worker_of("blue") == "blue-1"
        airflow.wait(lambda: run.task("red").state == "queued", "the task to wait for a worker")
        start_worker(airflow, "red-2", "red")
        assert worker_of("red") == "red-2"
        assert run.finish() == "success"
        assert [task.history for task in run.tasks()] == [DEFERRED_ONCE] * 2
