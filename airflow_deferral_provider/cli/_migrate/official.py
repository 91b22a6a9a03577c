"""The classes that this provider replaces."""

from __future__ import annotations

import inspect
from functools import cache

from airflow_deferral_provider import sensors

OURS = "airflow_deferral_provider.sensors"

_CLASSES = {
    "airflow.providers.amazon.aws.sensors.s3": ["S3KeySensor"],
    "airflow.providers.amazon.aws.sensors.s3_key": ["S3KeySensor"],
    "airflow.sensors.s3_key_sensor": ["S3KeySensor"],
    "astronomer.providers.amazon.aws.sensors.s3": ["S3KeySensorAsync"],
    "airflow.providers.common.sql.sensors.sql": ["SqlSensor"],
    "airflow.sensors.sql": ["SqlSensor"],
    "airflow.sensors.sql_sensor": ["SqlSensor"],
    "airflow.providers.standard.sensors.date_time": ["DateTimeSensor", "DateTimeSensorAsync"],
    "airflow.sensors.date_time": ["DateTimeSensor", "DateTimeSensorAsync"],
    "airflow.sensors.date_time_sensor": ["DateTimeSensor"],
    "airflow.providers.redis.sensors.redis_key": ["RedisKeySensor"],
    "airflow.contrib.sensors.redis_key_sensor": ["RedisKeySensor"],
    "airflow.providers.http.sensors.http": ["HttpSensor"],
    "airflow.sensors.http_sensor": ["HttpSensor"],
    "astronomer.providers.http.sensors.http": ["HttpSensorAsync"],
    "airflow.providers.standard.sensors.filesystem": ["FileSensor"],
    "airflow.sensors.filesystem": ["FileSensor"],
    "airflow.contrib.sensors.file_sensor": ["FileSensor"],
    "astronomer.providers.core.sensors.filesystem": ["FileSensorAsync"],
    "airflow.providers.standard.sensors.external_task": ["ExternalTaskSensor"],
    "airflow.sensors.external_task": ["ExternalTaskSensor"],
    "airflow.sensors.external_task_sensor": ["ExternalTaskSensor"],
    "astronomer.providers.core.sensors.external_task": ["ExternalTaskSensorAsync"],
    "airflow.providers.standard.sensors.time": ["TimeSensor", "TimeSensorAsync"],
    "airflow.sensors.time_sensor": ["TimeSensor", "TimeSensorAsync"],
    "airflow.providers.standard.sensors.time_delta": ["TimeDeltaSensor", "TimeDeltaSensorAsync"],
    "airflow.sensors.time_delta": ["TimeDeltaSensor", "TimeDeltaSensorAsync"],
    "airflow.sensors.time_delta_sensor": ["TimeDeltaSensor"],
    "airflow.operators.sensors": [
        *("ExternalTaskSensor", "TimeSensor", "TimeDeltaSensor"),
        *("S3KeySensor", "SqlSensor", "HttpSensor"),
    ],
}
MODULES = frozenset(_CLASSES)

#: The name of our class, by the official one's full name.
REPLACEMENTS = {
    f"{module}.{name}": name.removesuffix("Async") for module, names in _CLASSES.items() for name in names
}

_GCS = 'ObjectStorageSensor(path="gs://bucket/object")'
_GCS_PREFIX = 'ObjectStorageSensor(path="gs://bucket/folder/**")'
#: What does the same job under other arguments, by the official class's name.
BY_HAND = {
    "GCSObjectExistenceSensor": _GCS,
    "GoogleCloudStorageObjectSensor": _GCS,
    "GCSObjectsWithPrefixExistenceSensor": _GCS_PREFIX,
    "GoogleCloudStoragePrefixSensor": _GCS_PREFIX,
    "GCSObjectUpdateSensor": f"{_GCS}, with newer_than",
    "GCSUploadSessionCompleteSensor": f"{_GCS_PREFIX}, with quiet_period and min_count",
    "SFTPSensor": 'ObjectStorageSensor(path="sftp://host/folder/file")',
    "WasbBlobSensor": 'ObjectStorageSensor(path="abfs://container/blob")',
    "WasbPrefixSensor": 'ObjectStorageSensor(path="abfs://container/folder/**")',
    "S3PrefixSensor": "S3KeySensor, with wildcard_match",
    "S3KeySizeSensor": "S3KeySensor, with min_size or check_fn",
    "S3KeysUnchangedSensor": "S3KeySensor, with wildcard_match, quiet_period and min_count",
}


@cache
def arguments_of(name: str, own_only: bool = False) -> frozenset[str]:
    """What our sensor of this name takes. With ``own_only``, without what it leaves to Airflow's classes."""
    owners = [
        cls for cls in getattr(sensors, name).__mro__ if cls.__module__.startswith(OURS) or not own_only
    ]
    constructors = [vars(cls)["__init__"] for cls in owners if "__init__" in vars(cls)]
    accepted = {argument for init in constructors for argument in inspect.signature(init).parameters}
    return frozenset(accepted - {"self", "args", "kwargs"} | (set() if own_only else {"default_args"}))
