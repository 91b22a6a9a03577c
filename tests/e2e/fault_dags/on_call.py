"""What the person on call may meet: waits that are stuck behind all sorts of things."""

import time
from datetime import UTC, datetime, timedelta

import airflow
from airflow import DAG
from airflow.providers.redis.hooks.redis import RedisHook

from airflow_deferral_provider.sensors import ExternalTaskSensor, FileSensor, RedisKeySensor, deferrable

if airflow.__version__.startswith("2."):
    from airflow.datasets import Dataset as Asset
    from airflow.decorators import task
    from airflow.operators.empty import EmptyOperator
    from airflow.sensors.external_task import ExternalTaskSensor as OfficialSensor
    from airflow.sensors.python import PythonSensor
    from airflow.triggers.temporal import DateTimeTrigger
    from airflow.utils.task_group import TaskGroup
else:
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor as OfficialSensor
    from airflow.providers.standard.sensors.python import PythonSensor
    from airflow.providers.standard.triggers.temporal import DateTimeTrigger
    from airflow.sdk import Asset, TaskGroup, task

HOURS = {"timeout": timedelta(hours=6), "poke_interval": 2}
OURS = HOURS | {"deferrable": True}


def note(text):
    RedisHook().get_conn().rpush("notes", text)


def take_an_item():
    """Slow, and what it has taken is gone."""
    from airflow.sensors.base import PokeReturnValue

    if item := RedisHook().get_conn().lpop("queue"):
        time.sleep(8)
    return PokeReturnValue(bool(item), item and item.decode())


class LongJob(EmptyOperator.__base__):
    def execute(self, context):
        never = DateTimeTrigger(datetime(2099, 1, 1, tzinfo=UTC))
        self.defer(trigger=never, method_name="execute", timeout=timedelta(hours=3))


with DAG("ingest", schedule=None, dag_display_name="Nightly intake"):
    raw = FileSensor(
        task_id="raw",
        task_display_name="Données d'Acme",
        filepath="acme/{{ run_id }}/*.csv",
        min_count=2,
        outlets=[Asset("acme")],
        on_success_callback=lambda context: note(f"callback of {context['run_id']}"),
        **OURS,
    )
    with TaskGroup("tables"):
        load = task(lambda paths: len(paths), task_id="load")(raw.output)

with DAG("mart", schedule=None):
    wait = ExternalTaskSensor(
        task_id="wait", external_dag_id="ingest", external_task_group_id="tables", **OURS
    )
    wait >> EmptyOperator(task_id="build")

with DAG("board", schedule=None):
    deferrable(OfficialSensor)(task_id="adopted", external_dag_id="mart", **HOURS)

for own, other in (("hen", "egg"), ("egg", "hen")):
    with DAG(own, schedule=None):
        wait = ExternalTaskSensor(
            task_id=f"{own}_waits", external_dag_id=other, external_task_id="lay", **OURS
        )
        wait >> EmptyOperator(task_id="lay")

with DAG("broken", schedule=None):
    task(lambda: 1 / 0, task_id="extract")() >> EmptyOperator(task_id="publish")

with DAG("stuck", schedule=None):
    ExternalTaskSensor(task_id="on_failure", external_dag_id="broken", external_task_id="publish", **OURS)
    ExternalTaskSensor(
        task_id="on_no_run", external_dag_id="broken", execution_delta=timedelta(days=1), **OURS
    )
    ExternalTaskSensor(task_id="on_pooled", external_dag_id="pooled", external_task_id="files", **OURS)

with DAG("pooled", schedule=None):
    FileSensor(task_id="files", filepath="pooled/*.csv", min_count=2, pool="narrow", **OURS)

with DAG("various", schedule=None):
    RedisKeySensor.partial(
        task_id="feed", redis_conn_id="redis_default", map_index_template="{{ task.key[:6] }}", **OURS
    ).expand(key=["europe", f"africa:{'very-long:' * 30}end"])
    deferrable(PythonSensor)(task_id="consumer", python_callable=take_an_item, **HOURS)
    for name in ("official", "unrelated"):
        LongJob(task_id=name)

with DAG("rescheduling", schedule=None):
    PythonSensor(task_id="again", python_callable=lambda: False, mode="reschedule", poke_interval=20)

if not airflow.__version__.startswith(("2.", "3.0.", "3.1.", "3.2.")):
    from airflow.providers.standard.operators.hitl import ApprovalOperator

    with DAG("approval", schedule=None):
        ApprovalOperator(task_id="sign_off", subject="May this go out?")
