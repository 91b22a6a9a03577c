import os.path
from datetime import datetime, timedelta

from airflow import DAG

from airflow_deferral_provider.sensors import CheckSensor

with DAG("wait_for_check", start_date=datetime(2025, 1, 1), schedule="@daily", catchup=False):
    CheckSensor(
        task_id="marker",
        # Any function will do, including one that is defined in this file.
        check=os.path.isfile,
        check_kwargs={"path": "{{ var.value.get('landing_folder', '/data') }}/{{ ds }}.done"},
        deferrable=True,
        poke_interval=10,
        timeout=timedelta(hours=6),
    )
