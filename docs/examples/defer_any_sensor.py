from datetime import datetime, timedelta

from airflow import DAG
from airflow.providers.redis.sensors.redis_key import RedisKeySensor

from airflow_deferral_provider.sensors import deferrable

with DAG("defer_any_sensor", start_date=datetime(2025, 1, 1), schedule="@daily", catchup=False):
    # The official sensor, which cannot defer by itself.
    deferrable(RedisKeySensor)(
        task_id="official_redis",
        redis_conn_id="redis_default",
        key="model:{{ ds }}",
        poke_interval=15,
        timeout=timedelta(hours=6),
    )
