"""For each side of the latency benchmark, a DAG of waits that each have a task downstream."""

import os
from functools import partial

from airflow.providers.amazon.aws.sensors.s3 import S3KeySensor as OfficialSensor
from airflow.sdk import DAG, task

from airflow_deferral_provider.sensors import FileSensor, S3KeySensor
from dev.benchmark.scenarios import LATENCY_INTERVAL, LATENCY_WAITS, target

SENSORS = {
    "poke": partial(OfficialSensor, mode="poke"),
    "reschedule": partial(OfficialSensor, mode="reschedule"),
    "official": partial(OfficialSensor, deferrable=True),
    "adopted": OfficialSensor,
    "ours": partial(S3KeySensor, deferrable=True),
    "push": partial(FileSensor, deferrable=True),
}


@task
def downstream() -> None:
    """Not an EmptyOperator, which the scheduler would finish without starting it."""


for side, sensor in SENSORS.items():
    with DAG(side):
        for index in range(LATENCY_WAITS):
            name = target(side, side + os.environ["BENCH_RUN"], index)
            awaited = {"filepath": name} if side == "push" else {"bucket_key": f"s3://s3-prefix/{name}"}
            wait = sensor(task_id=f"wait_{index}", poke_interval=LATENCY_INTERVAL, **awaited)
            wait >> downstream.override(task_id=f"after_{index}")()
