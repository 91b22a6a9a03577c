from datetime import datetime

from airflow import DAG

from airflow_deferral_provider.sensors import ExternalTaskSensor

with DAG("wait_for_other_dag", start_date=datetime(2025, 1, 1), schedule="0 7 * * *", catchup=False):
    ExternalTaskSensor(
        task_id="ingest_finalised",
        external_dag_id="ingest",
        external_task_id="finalise",
        external_schedule="0 5 * * *",  # that DAG's schedule, so there is no execution_delta to work out
        failed_states=["failed", "upstream_failed"],
        poke_interval=15,
        timeout=6 * 3600,
        deferrable=True,
    )
