"""An Airflow DAG that knows nothing of this package. Adoption makes its sensor and its job defer."""

from airflow.providers.redis.hooks.redis import RedisHook
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, task

with DAG("unaware"):

    @task.sensor(poke_interval=2)
    def model_published(ds: str = "") -> bool:
        return bool(RedisHook().get_conn().exists(f"model:{ds}"))

    model_published()

    TriggerDagRunOperator(task_id="job", trigger_dag_id="training", wait_for_completion=True, poke_interval=2)
