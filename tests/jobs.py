"""Official job operators, as DAG files make them."""

import importlib

from airflow import settings
from airflow.providers.amazon.aws.operators.athena import AthenaOperator
from airflow.providers.amazon.aws.operators.emr import EmrAddStepsOperator

from airflow_deferral_provider._airflow.sdk import DAG
from tests.versions import STANDARD

TriggerDagRunOperator = importlib.import_module(f"{STANDARD}.operators.trigger_dagrun").TriggerDagRunOperator

WAITING = {"job_flow_id": "j-1", "wait_for_completion": True, "waiter_delay": 1}


def steps(name="load"):
    return [{"Name": name, "HadoopJarStep": {"Jar": "job.jar"}}]


def step(cls=EmrAddStepsOperator, task_id="job", **arguments):
    return cls(task_id=task_id, **{**WAITING, "steps": steps(), **arguments})


def query(cls=AthenaOperator, **arguments):
    given = {"query": "load", "database": "sales", "output_location": "s3://results/", "sleep_time": 1}
    return cls(task_id="job", **given, **arguments)


def other_dag(cls=TriggerDagRunOperator, **arguments):
    return cls(task_id="job", trigger_dag_id="child", **{"wait_for_completion": True, **arguments})


def parsed(make, **dag_arguments):
    """The task `job`, after the cluster policies."""
    with DAG("sales", **{"schedule": None, **dag_arguments}) as dag:
        make()
    for task in dag.tasks:
        settings.task_policy(task)
    return dag.get_task("job") if dag.has_task("job") else dag.tasks[0]
