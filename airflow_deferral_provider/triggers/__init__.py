"""What Airflow stores while a task is deferred. Sensors build these; DAGs have no need to."""

from airflow_deferral_provider.triggers.audit_table import AuditTableTrigger
from airflow_deferral_provider.triggers.base import SourceTrigger
from airflow_deferral_provider.triggers.date_time import DateTimeTrigger
from airflow_deferral_provider.triggers.file import FileTrigger
from airflow_deferral_provider.triggers.redis import RedisKeyTrigger
from airflow_deferral_provider.triggers.s3 import S3KeyTrigger
from airflow_deferral_provider.triggers.sql import SqlTrigger

__all__ = [
    "AuditTableTrigger",
    "DateTimeTrigger",
    "FileTrigger",
    "RedisKeyTrigger",
    "S3KeyTrigger",
    "SourceTrigger",
    "SqlTrigger",
]
