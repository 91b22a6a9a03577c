"""The DAG that the deferred tasks belong to. No scheduler ever runs it."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG

with DAG("bench"):
    EmptyOperator(task_id="wait")
