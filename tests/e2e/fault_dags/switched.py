"""An Airflow DAG that knows nothing of this package, and that waits while adoption is turned off and on."""

from airflow import DAG
from airflow.providers.common.sql.sensors.sql import SqlSensor
from airflow.providers.redis.hooks.redis import RedisHook
from airflow.providers.redis.sensors.redis_key import RedisKeySensor

try:
    from airflow.sdk import task
    from airflow.sdk.bases.sensor import PokeReturnValue
except ImportError:  # Airflow 2
    from airflow.decorators import task
    from airflow.sensors.base import PokeReturnValue


def takes(queue):
    item = RedisHook().get_conn().lpop(queue)
    return PokeReturnValue(bool(item), item and item.decode())


with DAG("switched", schedule=None, default_args={"poke_interval": 1, "timeout": 900}):
    task.sensor(takes, task_id="in_flight")("early")
    task.sensor(takes, task_id="mapped").expand(queue=["late"])
    task.sensor(takes, task_id="rescheduled", mode="reschedule", poke_interval=8)("later")
    RedisKeySensor(task_id="timed_out_trigger", redis_conn_id="redis_default", key="ready")
    SqlSensor(task_id="official", conn_id="warehouse", sql="SELECT count(*) FROM load_audit")
