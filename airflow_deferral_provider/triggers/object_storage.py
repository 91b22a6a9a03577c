from airflow_deferral_provider.sources._object_storage import ObjectStorageSource
from airflow_deferral_provider.triggers.base import ConditionTrigger


class ObjectStorageTrigger(ConditionTrigger):
    """Waits for files in an object store."""

    source = ObjectStorageSource
