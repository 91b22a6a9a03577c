"""The Airflow DAGs that the demo runs besides the examples in the docs."""

from airflow.providers.redis.hooks.redis import RedisHook
from airflow.sdk import DAG, task

from airflow_deferral_provider.sensors import FileSensor, RedisKeySensor

with DAG("optional_file"):
    FileSensor(task_id="never_comes", filepath="extra.csv", timeout=25, soft_fail=True, deferrable=True)

# The job that the DAG unaware starts.
with DAG("training"):
    RedisKeySensor(
        task_id="train", redis_conn_id="redis_default", key="trained", poke_interval=2, deferrable=True
    )


with DAG("ingest"):

    @task
    def finalise() -> None:
        """The example wait_for_other_dag waits for this."""

    finalise()


@task
def publish(key: str) -> None:
    RedisHook().get_conn().set(key, "done")


for mode in ("poking", "deferring"):
    # As many sensors as there are worker slots, all waiting for a task that needs a slot too.
    with DAG(f"sixteen_{mode}"):
        for number in range(16):
            RedisKeySensor(
                task_id=f"wait_{number:02}",
                redis_conn_id="redis_default",
                key=mode,
                poke_interval=2,
                deferrable=mode == "deferring",
            )

    with DAG(f"producer_{mode}"):
        publish(mode)
