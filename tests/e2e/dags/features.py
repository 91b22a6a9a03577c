"""Airflow DAGs that use sensors together with the rest of Airflow."""

from datetime import timedelta

from airflow import DAG

from airflow_deferral_provider.sensors import CheckSensor, FileSensor, RedisKeySensor, S3KeySensor

try:
    from airflow.providers.standard.hooks.filesystem import FSHook
    from airflow.sdk import Asset, task
except ImportError:  # Airflow 2
    from airflow.datasets import Dataset as Asset
    from airflow.decorators import task
    from airflow.hooks.filesystem import FSHook

FAST = {"schedule": None, "default_args": {"poke_interval": 1}}
# A retry would show in the task's history.
RETRIES = {"retries": 1, "retry_delay": timedelta(0)}


@task(multiple_outputs=True)
def locate():
    return {"bucket": "landing", "key": "from-xcom.csv"}


@task
def names():
    return ["first.txt", "second.txt"]


@task
def key_of(match):
    return match["key"]


def big_enough(matches):
    return all(match["Size"] >= 5 for match in matches)


def note_success(context):
    with open(f"{FSHook().get_path()}/callbacks.log", "a") as log:
        print(context["ti"].task_id, file=log)


# No default_args: Airflow 2 would hand poke_interval to the mapped @task, which refuses it.
with DAG("arguments", schedule=None, render_template_as_native_obj=True):
    location = locate()
    S3KeySensor(
        task_id="xcom_args", bucket_name=location["bucket"], bucket_key=location["key"], poke_interval=1
    )
    native = S3KeySensor(
        task_id="native", bucket_name="landing", bucket_key="{{ ['n/1.csv', 'n/2.csv'] }}", poke_interval=1
    )
    key_of.expand(match=native.output)
    FileSensor.partial(task_id="mapped", poke_interval=1).expand(filepath=names())

with DAG("side_effects", **FAST):
    FileSensor(
        task_id="wait",
        filepath="announced.txt",
        on_success_callback=note_success,
        outlets=[Asset("announced")],
    )

with DAG("judged", **FAST):
    S3KeySensor(task_id="wait", bucket_key="s3://landing/growing.csv", check_fn=big_enough)

with DAG("cleared", **FAST):
    RedisKeySensor(task_id="wait", redis_conn_id="redis_default", key="version", read_value=True)

with DAG("rescheduled", schedule=None, default_args={"mode": "reschedule", "deferrable": False}):
    FileSensor(task_id="arrives", filepath="rescheduled.txt", poke_interval=15)
    FileSensor(task_id="times_out", filepath="never.txt", poke_interval=10, timeout=15, **RETRIES)

with DAG("timeouts", **FAST):
    FileSensor(task_id="soft", filepath="never.txt", timeout=10, soft_fail=True)
    FileSensor(task_id="hard", filepath="never.txt", timeout=10, **RETRIES)

USUAL = "{{ [ds, ds_nodash, ts, ts_nodash, ts_nodash_with_tz, logical_date, macros.ds_add(ds, 1), params] }}"
with DAG("templated", schedule=None, params={"region": "eu"}) as templated:
    CheckSensor(task_id="text", check=lambda text: text, check_kwargs={"text": USUAL})

with DAG("under_dags_test", schedule=None, default_args={"poke_interval": 1, "deferrable": True}):
    arrives = FileSensor(task_id="arrives", filepath="tested.txt")
    arrives >> FileSensor(task_id="soft", filepath="never.txt", timeout=3, soft_fail=True)
