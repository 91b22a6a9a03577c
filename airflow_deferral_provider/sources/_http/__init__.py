from airflow_deferral_provider.sources._http.source import HttpSource

__all__ = ["HttpSource"]
