"""Asset watchers, named New..., and the triggers that sensors build for themselves."""

from airflow_deferral_provider.triggers.arrivals import NewAuditRowTrigger, NewFileTrigger, NewS3ObjectTrigger
from airflow_deferral_provider.triggers.audit_table import AuditTableTrigger
from airflow_deferral_provider.triggers.base import SourceTrigger
from airflow_deferral_provider.triggers.check import CheckTrigger
from airflow_deferral_provider.triggers.date_time import DateTimeTrigger
from airflow_deferral_provider.triggers.external_task import ExternalTaskTrigger
from airflow_deferral_provider.triggers.file import FileTrigger
from airflow_deferral_provider.triggers.http import HttpTrigger
from airflow_deferral_provider.triggers.object_storage import ObjectStorageTrigger
from airflow_deferral_provider.triggers.poke import PokeTrigger
from airflow_deferral_provider.triggers.redis import RedisKeyTrigger
from airflow_deferral_provider.triggers.s3 import S3KeyTrigger
from airflow_deferral_provider.triggers.sql import SqlTrigger

__all__ = [
    "AuditTableTrigger",
    "CheckTrigger",
    "DateTimeTrigger",
    "ExternalTaskTrigger",
    "FileTrigger",
    "HttpTrigger",
    "NewAuditRowTrigger",
    "NewFileTrigger",
    "NewS3ObjectTrigger",
    "ObjectStorageTrigger",
    "PokeTrigger",
    "RedisKeyTrigger",
    "S3KeyTrigger",
    "SourceTrigger",
    "SqlTrigger",
]
