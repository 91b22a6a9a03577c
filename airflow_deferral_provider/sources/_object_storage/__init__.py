from airflow_deferral_provider.sources._object_storage.source import ObjectStorageSource

__all__ = ["ObjectStorageSource"]
