"""The classes that this provider replaces."""

from __future__ import annotations

import inspect
from functools import cache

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
    "airflow.operators.sensors": ["ExternalTaskSensor", "TimeSensor", "TimeDeltaSensor"],
}
MODULES = frozenset(_CLASSES)

#: The name of our class, by the official one's full name.
REPLACEMENTS = {
    f"{module}.{name}": name.removesuffix("Async") for module, names in _CLASSES.items() for name in names
}


@cache
def arguments_of(name: str) -> frozenset[str]:
    from airflow_deferral_provider import sensors

    constructors = [
        vars(cls)["__init__"] for cls in getattr(sensors, name).__mro__ if "__init__" in vars(cls)
    ]
    accepted = {argument for init in constructors for argument in inspect.signature(init).parameters}
    return frozenset(accepted - {"self", "args", "kwargs"} | {"default_args"})
