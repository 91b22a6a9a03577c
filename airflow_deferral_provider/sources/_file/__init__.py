from airflow_deferral_provider.sources._file.source import FileSource

__all__ = ["FileSource"]
