"""An unedited DAG of the official sensors, with a triggerer that has no DAG files."""

from datetime import UTC, datetime

import pytest

from dev.harness.airflow import COMPONENTS
from dev.harness.api import Api
from tests.e2e.open_waits import status_of
from tests.e2e.world import DEFERRED_ONCE, FAULT_DAGS, helpers_of
from tests.official import ALL_OF_THEM

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(900)]

WATCHED = {
    "s3": "S3KeyTrigger",
    "subclass": "S3KeyTrigger",
    "sql": "SqlTrigger",
    "http": "HttpTrigger",
    "redis": "RedisKeyTrigger",
    "file": "FileTrigger",
    "external": "ExternalTaskTrigger",
}
TRIGGERS = "SELECT task_id, classpath FROM task_instance JOIN trigger ON trigger.id = trigger_id"


def test_each_defers_once_to_one_of_our_sources_and_finishes(world, stack, tmp_path):
    api, date = stack.enter_context(Api()), datetime.now(UTC).replace(microsecond=0)
    env = {
        "AIRFLOW__DEFERRAL__ADOPT_SENSORS": ALL_OF_THEM,
        "AIRFLOW__OPERATORS__DEFAULT_DEFERRABLE": "True",
        "AIRFLOW__CORE__PARALLELISM": "4",
        "LOGICAL_DATE": date.isoformat(),
    }
    connections = world.connections | {"http_default": api.connection()}
    with world.airflow(FAULT_DAGS / "official.py", connections=connections, **env) as airflow:
        airflow.start(*(name for name in COMPONENTS if name != "triggerer"))
        airflow.start("triggerer", env={"AIRFLOW__CORE__DAGS_FOLDER": str(tmp_path)})
        run = airflow.trigger("official", logical_date=date)["official"]
        run.wait("deferred", *WATCHED)
        ours = {(task_id, f"airflow_deferral_provider.triggers.{name}") for task_id, name in WATCHED.items()}
        assert set(airflow.db.query(TRIGGERS)) >= ours
        status = status_of(run, "subclass")
        assert (status["awaited"], status["answer"]) == (
            f"s3://landing/orders/{date.date()}/*.csv",
            "no match",
        )

        world.deliver_to_every_sensor()
        world.put(f"{date.date()}.csv")
        world.put(f"orders/{date.date()}/1.csv")
        api.reply("/ready", 200, "done")
        airflow.trigger("official_upstream", logical_date=date)

        assert run.finish(timeout=300) == "success"
        assert [task.history for task in run.tasks()] == [DEFERRED_ONCE] * 10
        assert [run.xcom(task.task_id, task.map_index) for task in run.tasks()] == [None] * 10
        assert [task.task_id for task in run.tasks() if "a worker" in run.log(task.task_id)] == []
        assert helpers_of(airflow, "triggerer") == []
