"""An Airflow DAG that knows nothing of this package."""

from airflow import DAG
from airflow.providers.redis.hooks.redis import RedisHook

try:
    from airflow.sdk import task
    from airflow.sdk.bases.sensor import BaseSensorOperator, PokeReturnValue
except ImportError:  # Airflow 2
    from airflow.decorators import task
    from airflow.sensors.base import BaseSensorOperator, PokeReturnValue


class ExportSensor(BaseSensorOperator):
    template_fields = ("key",)

    def __init__(self, key, **kwargs):
        super().__init__(**kwargs)
        self.key = key

    def poke(self, context):
        self.log.info("Looking for %s", self.key)
        return RedisHook().get_conn().exists(self.key)

    def execute(self, context):
        super().execute(context)
        return RedisHook().get_conn().get(self.key).decode()


@task.sensor(poke_interval=1, mode="reschedule")
def loaded(region, ds=None):
    status = RedisHook().get_conn().get(f"{region}/{ds}")
    return PokeReturnValue(bool(status), status and status.decode())


with DAG("adopted", schedule=None):
    ExportSensor(task_id="in_house", key="export/{{ ds }}", poke_interval=1)
    loaded.expand(region=["eu"])
