"""Airflow DAGs of job operators that know nothing of this package. `adopted` and `as_before` are alike."""

import uuid
from datetime import timedelta

from airflow import DAG
from airflow.providers.amazon.aws.operators.athena import AthenaOperator
from airflow.providers.amazon.aws.operators.batch import BatchOperator
from airflow.providers.amazon.aws.operators.ecs import EcsRunTaskOperator
from airflow.providers.amazon.aws.operators.emr import EmrAddStepsOperator
from airflow.providers.redis.hooks.redis import RedisHook

try:
    from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.sdk import task
except ImportError:  # Airflow 2
    from airflow.decorators import task
    from airflow.operators.trigger_dagrun import TriggerDagRunOperator


def note(context, deed):
    RedisHook().get_conn().rpush(f"{context['ti'].dag_id}/{context['ti'].task_id}", deed)


class Checked:
    def execute(self, context, **kwargs):  # Airflow 2 passes a token to a mixin
        self.ticket = uuid.uuid4().hex
        redis, key = RedisHook().get_conn(), f"ticket/{self.dag_id}/{self.task_id}"
        redis.setnx(key, self.ticket)
        try:
            result = super().execute(context, **kwargs)
        except Exception:
            note(context, "cleaned up")
            raise
        note(context, f"checked {redis.get(key) == self.ticket.encode()}")
        return {"checked": str(result).replace(self.dag_id, "")}


class CheckedStep(Checked, EmrAddStepsOperator):
    pass


class CheckedQuery(Checked, AthenaOperator):
    pass


class CheckedContainer(Checked, EcsRunTaskOperator):
    pass


class CheckedBatch(Checked, BatchOperator):
    pass


class NotNamed(CheckedStep):
    pass


def step(name, cls=EmrAddStepsOperator, **arguments):
    steps = [{"Name": "{{ dag.dag_id }}." + name, "HadoopJarStep": {"Jar": "job.jar"}}]
    waiting = {"wait_for_completion": True, "waiter_delay": 1, "waiter_max_attempts": 900}
    return cls(task_id=name, job_flow_id="j-1", steps=steps, **waiting, **arguments)


def query(name, cls=CheckedQuery, **arguments):
    text, place = "{{ dag.dag_id }}." + name, "s3://results/"
    return cls(task_id=name, query=text, database="sales", output_location=place, sleep_time=1, **arguments)


def other_dag(name, **arguments):
    return TriggerDagRunOperator(
        task_id=name,
        trigger_dag_id="child",
        trigger_run_id="{{ dag.dag_id }}." + name,
        wait_for_completion=True,
        poke_interval=1,
        **arguments,
    )


def counted(context):
    note(context, "pre_execute")


with DAG("child", schedule=None):

    @task
    def work(run_id=None):
        assert "fails" not in run_id

    work()

for dag_id in ("adopted", "as_before"):
    # Their triggers cannot stop a job, so the author has to ask for deferral.
    asked = {"deferrable": dag_id == "adopted"}
    with DAG(dag_id, schedule=None, max_active_tasks=32, default_args={"pre_execute": counted}):
        other_dag("dag_run")
        other_dag("dag_run_fails")
        step("step")
        step("step_fails")
        step("checked_step", CheckedStep)
        step("checked_step_fails", CheckedStep)
        step("not_named", NotNamed)
        query("query", **asked)
        query("query_times_out", execution_timeout=timedelta(seconds=50), **asked)
        query("plain_query", AthenaOperator)
        container = {"task_definition": f"{dag_id}.container", "cluster": "main", "overrides": {}}
        CheckedContainer(task_id="container", waiter_delay=1, **container, **asked)
        batch = {"job_name": f"{dag_id}.batch", "job_definition": "job", "job_queue": "main"}
        CheckedBatch(task_id="batch", poll_interval=1, **batch, **asked)

with DAG("quick", schedule=None):
    for number in range(8):
        query(f"at_once_{number}", deferrable=True)

with DAG("switched_off", schedule=None):
    step("step")
    step("checked_step", CheckedStep)
    step("triggerer_is_refused", CheckedStep, aws_conn_id="lacking")
