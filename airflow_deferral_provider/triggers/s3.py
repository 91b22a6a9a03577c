from airflow_deferral_provider.sources._s3 import S3Source
from airflow_deferral_provider.triggers.base import ConditionTrigger


class S3KeyTrigger(ConditionTrigger):
    """Waits for objects in S3."""

    source = S3Source
