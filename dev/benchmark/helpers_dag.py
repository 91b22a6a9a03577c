"""A DAG file with a sensor class of its own. The benchmark makes many copies, each under another name."""

import os
import time
from pathlib import Path
from typing import Any

from airflow.providers.redis.hooks.redis import RedisHook
from airflow.sdk import DAG, BaseSensorOperator, Context

from dev.benchmark.scenarios import EXTERNAL_INTERVAL, HELPER_TASKS

NAME = Path(__file__).stem


class ExportSensor(BaseSensorOperator):
    template_fields = ("key",)

    def __init__(self, *, key: str, **kwargs: Any) -> None:
        super().__init__(mode="reschedule", poke_interval=EXTERNAL_INTERVAL, **kwargs)
        self.key = key

    def poke(self, context: Context) -> bool:
        time.sleep(float(os.environ["BENCH_POKE_SECONDS"]))
        with RedisHook().get_conn() as redis:
            redis.rpush(f"pokes/{self.dag_id}/{self.task_id}", time.time())
            return bool(redis.exists(self.key))


with DAG(NAME):
    for number in range(HELPER_TASKS):
        ExportSensor(task_id=f"wait_{number}", key="{{ dag.dag_id }}/{{ task.task_id }}/{{ ds }}")
