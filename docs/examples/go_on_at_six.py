import pendulum
from airflow import DAG

from airflow_deferral_provider.sensors import S3KeySensor

try:
    from airflow.sdk import task
except ImportError:  # Airflow 2
    from airflow.decorators import task

START = pendulum.datetime(2025, 1, 1, tz="Europe/Berlin")

with DAG("go_on_at_six", start_date=START, schedule="0 5 * * *", catchup=False):
    partners = S3KeySensor(
        task_id="partners",
        bucket_key=["s3://partners/acme/{{ ds }}.csv", "s3://partners/globex/{{ ds }}.csv"],
        late_at="05:30",
        timeout_at="06:00",
        continue_on_timeout=True,
        deferrable=True,
    )

    @task
    def load(objects, timed_out):
        keys = [each["key"] for each in objects]
        print(f"Loading {keys}.", "Some partners are missing." if timed_out else "")
        return keys

    load(partners.output, partners.output["timed_out"])
