from airflow_deferral_provider._backends.file.source import FileSource

__all__ = ["FileSource"]
