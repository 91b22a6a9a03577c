"""Airflow DAGs of the official sensors, which know nothing of this package."""

import os
from datetime import datetime, timedelta

import pendulum
from airflow import DAG
from airflow.providers.amazon.aws.sensors.s3 import S3KeySensor
from airflow.providers.common.sql.sensors.sql import SqlSensor
from airflow.providers.http.sensors.http import HttpSensor
from airflow.providers.redis.sensors.redis_key import RedisKeySensor

try:
    from airflow.providers.standard.sensors.date_time import DateTimeSensor
    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
    from airflow.providers.standard.sensors.filesystem import FileSensor
    from airflow.providers.standard.sensors.time import TimeSensor
    from airflow.providers.standard.sensors.time_delta import TimeDeltaSensor
except ImportError:  # Airflow 2
    from airflow.sensors.date_time import DateTimeSensor
    from airflow.sensors.external_task import ExternalTaskSensor
    from airflow.sensors.filesystem import FileSensor
    from airflow.sensors.time_delta import TimeDeltaSensor
    from airflow.sensors.time_sensor import TimeSensor

LOGICAL_DATE = datetime.fromisoformat(os.environ["LOGICAL_DATE"])
#: It is about noon there, so that a time of day does not pass midnight.
ZONE = pendulum.timezone(f"Etc/GMT{LOGICAL_DATE.hour - 12:+}")
#: Each parse gives another, and a task keeps its first.
SOON = datetime.now(ZONE) + timedelta(seconds=45)
START = datetime(2024, 1, 1, tzinfo=ZONE)


class LandingSensor(S3KeySensor):
    def __init__(self, table, **kwargs):
        super().__init__(bucket_key=f"s3://landing/{table}/{{{{ ds }}}}/*.csv", wildcard_match=True, **kwargs)


with DAG("official", schedule=None, start_date=START, default_args={"poke_interval": 1, "timeout": 900}):
    S3KeySensor(
        task_id="s3",
        bucket_name="landing",
        bucket_key="{{ ds }}.csv",
        check_fn=lambda files: files[0]["Size"] > 1,
    )
    LandingSensor(task_id="subclass", table="orders", mode="reschedule")
    SqlSensor(
        task_id="sql", conn_id="warehouse", sql="SELECT count(*) FROM load_audit", success=lambda n: n > 0
    )
    HttpSensor(task_id="http", endpoint="ready")
    RedisKeySensor.partial(task_id="redis", redis_conn_id="redis_default").expand(key=["ready"])
    FileSensor(task_id="file", filepath="ready.txt")
    ExternalTaskSensor(task_id="external", external_dag_id="official_upstream", external_task_id="done")
    DateTimeSensor(task_id="date_time", target_time=SOON)
    TimeDeltaSensor(task_id="time_delta", delta=SOON - LOGICAL_DATE)
    TimeSensor(task_id="time", target_time=SOON.time())

with DAG("official_upstream", schedule=None):
    DateTimeSensor(task_id="done", target_time="2020-01-01")
