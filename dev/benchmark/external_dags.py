"""The upstream DAGs, and one with the official sensor in reschedule mode."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
from airflow.sdk import DAG

from dev.benchmark.scenarios import EXTERNAL_INTERVAL, UPSTREAM_DAGS, UPSTREAM_TASKS

for number in range(UPSTREAM_DAGS):
    with DAG(f"upstream_{number}"):
        for task in range(UPSTREAM_TASKS):
            EmptyOperator(task_id=f"task_{task}")

with DAG("rescheduled"):
    for number in range(UPSTREAM_DAGS):
        ExternalTaskSensor(
            task_id=f"wait_{number}",
            external_dag_id=f"upstream_{number}",
            external_task_id="task_0",
            mode="reschedule",
            poke_interval=EXTERNAL_INTERVAL,
        )
