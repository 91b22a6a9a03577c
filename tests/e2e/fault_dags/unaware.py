"""An Airflow DAG that knows nothing of this package."""

from airflow import DAG
from airflow.providers.amazon.aws.sensors.dynamodb import DynamoDBValueSensor
from airflow.providers.common.sql.sensors.sql import SqlSensor
from airflow.providers.redis.hooks.redis import RedisHook
from airflow.providers.redis.sensors.redis_key import RedisKeySensor

try:
    from airflow.providers.standard.sensors.python import PythonSensor
    from airflow.sdk import Variable, get_current_context, task
    from airflow.sdk.bases.sensor import BaseSensorOperator, PokeReturnValue
except ImportError:  # Airflow 2
    from airflow.decorators import task
    from airflow.models import Variable
    from airflow.operators.python import get_current_context
    from airflow.sensors.base import BaseSensorOperator, PokeReturnValue
    from airflow.sensors.python import PythonSensor


def redis():
    return RedisHook().get_conn()


class ExportSensor(BaseSensorOperator):
    template_fields = ("export",)

    def __init__(self, export, **kwargs):
        super().__init__(**kwargs)
        self.export = export

    def poke(self, context):
        parts = list(context["ti"].xcom_pull(task_ids="shout"))
        self.key = f"{Variable.get('region')}/{self.export}/{'+'.join(parts)}"
        self.log.info("Looking for %s with %s", self.key, Variable.get("export_password"))
        context["ti"].xcom_push(key="looked_for", value=self.key)
        return redis().exists(self.key)

    def execute(self, context):
        super().execute(context)
        return redis().get(self.key).decode()


@task
def workloads():
    return ["a", "b"]


@task
def shout(word):
    return word.upper()


@task.sensor(poke_interval=1)
def workload_done(workload, ds=None):
    status = redis().get(f"{workload}/{ds}/{get_current_context()['ti'].map_index}")
    return PokeReturnValue(bool(status), status and status.decode())


with DAG("unaware", schedule=None):
    names = workloads()
    shout.expand(word=names) >> ExportSensor(task_id="in_house", export="{{ ds }}", poke_interval=1)
    workload_done.expand(workload=names)
    RedisKeySensor(task_id="redis", redis_conn_id="redis_default", key="ready", poke_interval=1)
    SqlSensor(
        task_id="sql",
        conn_id="warehouse",
        sql="SELECT count(*) FROM load_audit WHERE partition_date = '{{ ds }}'",
        poke_interval=1,
        mode="reschedule",
    )
    DynamoDBValueSensor(
        task_id="dynamodb",
        table_name="jobs",
        partition_key_name="id",
        partition_key_value="{{ ds }}",
        attribute_name="state",
        attribute_value="done",
        poke_interval=1,
    )

with DAG("unaware_alone", schedule=None):
    arrives = PythonSensor(task_id="arrives", python_callable=lambda: redis().get("alone"), poke_interval=1)
    arrives >> PythonSensor(
        task_id="soft", python_callable=lambda: False, poke_interval=1, timeout=3, soft_fail=True
    )
