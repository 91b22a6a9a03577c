from airflow_deferral_provider._backends.object_storage.source import ObjectStorageSource

__all__ = ["ObjectStorageSource"]
