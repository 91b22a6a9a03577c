"""An Airflow DAG that knows nothing of this package. The demo's `adopt_sensors` makes it defer."""

from airflow.providers.redis.hooks.redis import RedisHook
from airflow.sdk import DAG, task

with DAG("unaware"):

    @task.sensor(poke_interval=2)
    def model_published(ds: str = "") -> bool:
        return bool(RedisHook().get_conn().exists(f"model:{ds}"))

    model_published()
