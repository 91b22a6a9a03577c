"""Airflow DAGs whose waits stay open, in every state that the Waits page shows."""

from datetime import UTC, datetime, timedelta
from typing import Any

from airflow import DAG
from airflow.providers.redis.hooks.redis import RedisHook

from airflow_deferral_provider.sensors import (
    ExternalTaskSensor,
    FileSensor,
    HttpSensor,
    RedisKeySensor,
    S3KeySensor,
    SqlSensor,
)

try:
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.sensors.date_time import DateTimeSensorAsync
    from airflow.providers.standard.sensors.python import PythonSensor
except ImportError:  # Airflow 2
    from airflow.operators.empty import EmptyOperator
    from airflow.sensors.date_time import DateTimeSensorAsync
    from airflow.sensors.python import PythonSensor

DEFAULTS = {"timeout": timedelta(hours=6), "poke_interval": 5}


def call_someone(context: Any) -> None:
    RedisHook().get_conn().rpush("calls", context["last_answer"])


with DAG("sales", schedule=None, default_args=DEFAULTS | {"deferrable": True}):
    S3KeySensor(
        task_id="exports",
        bucket_key="s3://landing/sales/*.csv",
        wildcard_match=True,
        min_count=3,
        min_size=1,
        late_after=20,
        on_late_callback=call_someone,
    )
    HttpSensor(task_id="ledger_closed", http_conn_id="ledger_api", endpoint="days/closed", timeout=7200)
    # A secret in its condition cannot be stored with a trigger.
    SqlSensor(
        task_id="partner_ready",
        conn_id="warehouse",
        sql="SELECT count(*) FROM pg_roles WHERE rolname = %(api_key)s",
        parameters={"api_key": "partner-s3cret"},
    )
    RedisKeySensor(task_id="prices", redis_conn_id="redis_default", key="prices:<b>eu</b>", timeout=3600)

with DAG("lake", schedule=None, default_args=DEFAULTS):
    acme = S3KeySensor(task_id="acme", bucket_key="s3://landing/acme/{{ ds }}.csv", deferrable=True)
    acme >> EmptyOperator(task_id="copy_all")

with DAG("reports", schedule=None, default_args=DEFAULTS):
    for region in ("africa", "americas", "asia", "europe"):
        ExternalTaskSensor(
            task_id=region, external_dag_id="lake", external_task_id="copy_all", deferrable=True
        )
    FileSensor(task_id="template", filepath="templates/monthly.xlsx", deferrable=False)
    DateTimeSensorAsync(task_id="embargo", target_time=datetime(2099, 1, 1, tzinfo=UTC))
    PythonSensor(task_id="sign_off", python_callable=lambda: False, poke_interval=60)
    PythonSensor(task_id="audit", python_callable=lambda: False, poke_interval=3600, mode="reschedule")
