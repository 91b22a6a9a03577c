"""Asset watchers, named New..., and the triggers that sensors build for themselves."""

from airflow_deferral_provider.triggers.arrivals import NewAuditRowTrigger, NewFileTrigger, NewS3ObjectTrigger
from airflow_deferral_provider.triggers.conditions import (
    AuditTableTrigger,
    CheckTrigger,
    DateTimeTrigger,
    ExternalTaskTrigger,
    FileTrigger,
    HttpTrigger,
    ObjectStorageTrigger,
    PokeTrigger,
    RedisKeyTrigger,
    S3KeyTrigger,
    SourceTrigger,
    SqlTrigger,
)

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
