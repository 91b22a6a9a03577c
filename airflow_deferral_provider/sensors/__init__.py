"""Sensors that poke once on a worker, then leave the wait to the triggerer."""

import pkgutil
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider.sensors.adopted import deferrable
from airflow_deferral_provider.sensors.audit_table import AuditTableSensor
from airflow_deferral_provider.sensors.base import BaseDeferrableSensor
from airflow_deferral_provider.sensors.check import CheckSensor
from airflow_deferral_provider.sensors.date_time import DateTimeSensor
from airflow_deferral_provider.sensors.file import FileSensor
from airflow_deferral_provider.sensors.http import HttpSensor
from airflow_deferral_provider.sensors.matching import MatchingSensor
from airflow_deferral_provider.sensors.object_storage import ObjectStorageSensor
from airflow_deferral_provider.sensors.redis import RedisKeySensor
from airflow_deferral_provider.sensors.s3 import S3KeySensor
from airflow_deferral_provider.sensors.sql import SqlSensor
from airflow_deferral_provider.sensors.time import TimeDeltaSensor, TimeSensor

if TYPE_CHECKING:
    from airflow_deferral_provider.sensors.external_task import ExternalTaskSensor

__all__ = [
    "AuditTableSensor",
    "BaseDeferrableSensor",
    "CheckSensor",
    "DateTimeSensor",
    "ExternalTaskSensor",
    "FileSensor",
    "HttpSensor",
    "MatchingSensor",
    "ObjectStorageSensor",
    "RedisKeySensor",
    "S3KeySensor",
    "SqlSensor",
    "TimeDeltaSensor",
    "TimeSensor",
    "deferrable",
]


def __getattr__(name: str) -> Any:
    if name != "ExternalTaskSensor":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # It loads the official sensor and with that Airflow's models, which other DAG files need not pay for.
    return pkgutil.resolve_name(f"{__name__}.external_task:{name}")
