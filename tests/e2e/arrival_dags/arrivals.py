import os

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, AssetWatcher
from own_checks import contents

from airflow_deferral_provider.operators import HttpJobOperator
from airflow_deferral_provider.sensors import CheckSensor, HttpSensor, ObjectStorageSensor
from airflow_deferral_provider.triggers import NewAuditRowTrigger, NewFileTrigger, NewS3ObjectTrigger

TRIGGERS = {
    "files": NewFileTrigger(quiet_period=0.5, filepath="*.csv", poke_interval=1),
    "objects": NewS3ObjectTrigger(bucket_key="s3://landing/new/*.csv", poke_interval=1),
    "rows": NewAuditRowTrigger(conn_id="warehouse", audit_table="loads", time_column="at", poke_interval=1),
}
for name, trigger in TRIGGERS.items():
    with DAG(f"on_{name}", schedule=[Asset(name, watchers=[AssetWatcher(name=name, trigger=trigger)])]):
        EmptyOperator(task_id="load")

with DAG("waits", default_args={"deferrable": True, "poke_interval": 1}):
    HttpSensor(task_id="http", endpoint="export", success_when="status == 'done'")
    HttpJobOperator(task_id="job", submit_endpoint="jobs", json={"n": 1}, success_when="status == 'done'")
    CheckSensor(task_id="check", check=contents, check_kwargs={"path": os.environ["MARKER"]})
    ObjectStorageSensor(task_id="store", path="s3://landing/in/*.csv", conn_id="aws_default")
