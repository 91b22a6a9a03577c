"""The rules of adoption, over every sensor class of the official providers."""

import importlib
import inspect
from pathlib import Path
from unittest import mock

import airflow.providers
import pytest
from airflow import settings

from airflow_deferral_provider._adoption.classifier import classify, is_adopted
from airflow_deferral_provider._airflow.sdk import DAG, BaseSensorOperator

#: By a part of the reason.
STAYING = {
    "does not call super().execute": {"DatabricksSQLStatementsSensor", "WaitSensor"},
    "has code before or around the wait": {
        "CloudComposerDAGRunSensor",
        "CloudComposerExternalTaskSensor",
        "MwaaTaskSensor",
    },
    "consumes what it finds": {"PubSubPullSensor", "RedisPubSubSensor", "SqsSensor"},
    "@poke_mode_only": {"GCSUploadSessionCompleteSensor", "S3KeysUnchangedSensor"},
    "a clock that only one process has": {
        *("DataplexDataProfileJobStatusSensor", "DataplexDataQualityJobStatusSensor", "DataprocBatchSensor"),
        *("DataprocJobSensor", "FeatureViewSyncSensor", "SageMakerTrainingSensor"),
    },
    "on_kill()": {"LookerCheckPdtBuildSensor"},
    "its worker's own machine": {"BashSensor", "FileSensor"},
}
ALWAYS_DEFERRING = {
    *("AwaitMessageSensor", "AwaitMessageTriggerFunctionSensor", "AzureAnalysisServicesSensor"),
    *("DateTimeSensorAsync", "MSGraphSensor"),
}


@pytest.fixture
def official_classes():
    [root] = map(Path, airflow.providers.__path__)
    files = [file for file in root.glob("**/sensors/**/*.py") if "example_dags" not in file.parts]
    names = [".".join(["airflow.providers", *file.relative_to(root).with_suffix("").parts]) for file in files]
    return [
        cls
        for name in names
        if not name.endswith("__init__")
        for cls in vars(importlib.import_module(name)).values()
        if inspect.isclass(cls) and issubclass(cls, BaseSensorOperator) and cls.__module__ == name
    ]


def with_no_arguments(cls):
    """In poke mode, as a pattern finds it."""
    cls.__abstractmethods__ = frozenset()
    with DAG(cls.__name__), mock.patch.object(cls, "template_fields", ()):
        sensor = object.__new__(cls)
        BaseSensorOperator.__init__(sensor, task_id="wait")
    if any("deferrable" in inspect.signature(each.__init__).parameters for each in cls.__mro__):
        sensor.deferrable = False
    return sensor


def test_most_defer_and_the_others_say_why(official_classes, configure):
    configure(adopt_sensors="*")
    adopted, by_themselves, staying = set(), set(), {}
    for cls in official_classes:
        settings.task_policy(sensor := with_no_arguments(cls))
        if (verdict := classify(sensor)).mode != "deferred":
            assert verdict.stay.cure
            reason = next((part for part in STAYING if part in verdict.stay.reason), verdict.stay.reason)
            staying.setdefault(reason, set()).add(cls.__name__)
        else:
            (adopted if is_adopted(sensor) else by_themselves).add(cls)
    assert staying == STAYING
    assert {cls.__name__ for cls in by_themselves} == ALWAYS_DEFERRING
    assert (len(official_classes), len(adopted)) == (168, 144)
