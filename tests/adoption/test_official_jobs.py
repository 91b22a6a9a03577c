"""The rules of `adopt_operators`, over the operators of the official providers that no test can run."""

import inspect
from datetime import timedelta

import pytest
from airflow.providers.amazon.aws.operators.batch import BatchOperator
from airflow.providers.amazon.aws.operators.ecs import EcsRunTaskOperator
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.providers.cncf.kubernetes.operators.spark_kubernetes import SparkKubernetesOperator
from airflow.providers.dbt.cloud.operators.dbt import DbtCloudRunJobOperator
from airflow.providers.google.cloud.operators.bigquery import BigQueryInsertJobOperator
from airflow.providers.google.cloud.operators.dataproc import DataprocSubmitJobOperator

from airflow_deferral_provider._adoption.classifier import classify
from airflow_deferral_provider._adoption.jobs.classes import JobClass
from airflow_deferral_provider._adoption.jobs.known import KNOWN
from tests.jobs import AthenaOperator, EmrAddStepsOperator, TriggerDagRunOperator, parsed

REQUIRED = {
    BatchOperator: {"job_name": "load", "job_definition": "job", "job_queue": "main"},
    BigQueryInsertJobOperator: {"configuration": {"query": {"query": "SELECT 1"}}},
    DataprocSubmitJobOperator: {"job": {}, "region": "eu"},
    DbtCloudRunJobOperator: {"job_id": 1},
    EcsRunTaskOperator: {"task_definition": "job", "cluster": "main", "overrides": {}},
    KubernetesPodOperator: {},
}
CLEARED = "is cleared or marked"


@pytest.mark.parametrize(
    ("cls", "arguments", "reason"),
    [
        (BatchOperator, {}, CLEARED),
        (BigQueryInsertJobOperator, {"execution_timeout": timedelta(hours=1)}, None),
        (BigQueryInsertJobOperator, {"result_timeout": 60}, "result_timeout"),
        (DataprocSubmitJobOperator, {}, None),
        (DataprocSubmitJobOperator, {"wait_timeout": 60}, "wait_timeout"),
        (DbtCloudRunJobOperator, {}, CLEARED),
        (EcsRunTaskOperator, {}, CLEARED),
        (KubernetesPodOperator, {"on_finish_action": "keep_pod"}, None),
        (
            KubernetesPodOperator,
            {"on_finish_action": "keep_pod", "execution_timeout": timedelta(1)},
            "now keeps",
        ),
        (KubernetesPodOperator, {"container_logs": True}, "container_logs"),
        (KubernetesPodOperator, {"config_file": "kubeconfig"}, "config_file"),
        (KubernetesPodOperator, {"do_xcom_push": True}, "loses the result"),
    ],
)
def test_what_a_pattern_does(cls, arguments, reason, configure, monkeypatch):
    monkeypatch.delenv("KUBECONFIG", raising=False)
    configure(adopt_operators="*")
    verdict = classify(parsed(lambda: cls(task_id="job", **REQUIRED[cls], **arguments)))
    assert reason in verdict.stay.reason if reason else verdict.is_adopted


def test_every_name_in_the_table_is_one_that_the_provider_has():
    classes = {
        cls.__name__: cls for cls in (*REQUIRED, AthenaOperator, EmrAddStepsOperator, TriggerDagRunOperator)
    }
    assert classes.keys() == KNOWN.keys()
    for name, known in KNOWN.items():
        parameters = {
            each for cls in classes[name].__mro__ for each in inspect.signature(cls.__init__).parameters
        }
        assert {*known.mishandled, *known.passed_on_lately, *known.when_deferring} <= parameters
        assert all(hasattr(classes[name], method) for method in known.starting)


class SetsCallbacks(KubernetesPodOperator):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.callbacks = [object]


def test_an_argument_counts_however_it_was_set(configure):
    configure(adopt_operators="*")
    assert "its callbacks" in classify(parsed(lambda: SetsCallbacks(task_id="job"))).stay.reason


def test_an_official_subclass_has_the_faults_of_its_base():
    job = JobClass.of(SparkKubernetesOperator)
    assert (job.has_been_read, job.known) == (False, KNOWN["KubernetesPodOperator"])
