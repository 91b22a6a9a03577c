"""One Airflow DAG whose tasks end in every way, and one that waits for them."""

from datetime import UTC, datetime, timedelta

from airflow import DAG
from airflow.decorators import task, task_group

from airflow_deferral_provider.sensors import ExternalTaskSensor, TimeDeltaSensor, TimeSensor

START = datetime(2025, 1, 1, tzinfo=UTC)


@task
def divide(by):
    return 1 / by


@task(retries=1, retry_delay=timedelta(seconds=5))
def second_time(ti):
    assert ti.try_number > 1


with DAG("upstream", start_date=START, schedule=None):
    divide.override(task_id="load").expand(by=[1, 2])
    divide.override(task_id="load_0")(0)
    divide.override(task_id="some").expand(by=[1, 0])
    second_time()

    @task_group
    def checks():
        divide.override(task_id="good")(1)
        divide.override(task_id="bad")(0)

    checks()

COMMON = {"deferrable": True, "poke_interval": 2, "timeout": 400}
WAIT = {**COMMON, "external_dag_id": "upstream", "failed_states": ["failed"]}
EARLIER = {**WAIT, "execution_delta": timedelta(hours=7)}

with DAG("downstream", start_date=START, schedule=None):
    ExternalTaskSensor(task_id="all_mapped", external_task_id="load", external_schedule="0 5 * * *", **WAIT)
    ExternalTaskSensor(task_id="retried", external_task_id="second_time", check_existence=True, **EARLIER)
    ExternalTaskSensor(task_id="some_mapped", external_task_id="some", **EARLIER)
    ExternalTaskSensor(task_id="one_of_two", external_task_ids=["load", "load_0"], **EARLIER)
    ExternalTaskSensor(task_id="group", external_task_group_id="checks", soft_fail=True, **EARLIER)
    ExternalTaskSensor(task_id="whole_dag", allowed_states=["failed"], **EARLIER | {"failed_states": None})

with DAG("mistaken", start_date=START, schedule=None):
    ExternalTaskSensor(task_id="no_delta", **WAIT | {"timeout": 1})
    ExternalTaskSensor(task_id="no_group", external_task_group_id="typo", check_existence=True, **EARLIER)
    ExternalTaskSensor(
        task_id="rescheduled",
        external_task_id="load",
        **EARLIER | {"deferrable": False, "mode": "reschedule"},
    )
    TimeSensor(task_id="midnight", target_time=START.time(), **COMMON)

with DAG("clock", start_date=START, schedule=None):
    TimeDeltaSensor(task_id="delta", delta=timedelta(seconds=45), **COMMON)
