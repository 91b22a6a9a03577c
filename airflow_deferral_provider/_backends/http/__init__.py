from airflow_deferral_provider._backends.http.source import HttpSource

__all__ = ["HttpSource"]
