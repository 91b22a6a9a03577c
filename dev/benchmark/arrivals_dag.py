"""A DAG that an asset watcher would start. No scheduler ever runs it."""

import os

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, AssetWatcher

from airflow_deferral_provider.triggers import NewFileTrigger
from dev.benchmark.idle import BareWatcher

is_bare = os.environ["BENCH_SIDE"] == "bare"
trigger = (
    BareWatcher(int(os.environ["BENCH_RATE"]))
    if is_bare
    else NewFileTrigger(filepath="*.csv", quiet_period=1)
)

with DAG("arrivals", schedule=[Asset("files", watchers=[AssetWatcher(name="new", trigger=trigger)])]):
    EmptyOperator(task_id="load")
