from airflow_deferral_provider.sources._external_task.source import ExternalTaskSource

__all__ = ["ExternalTaskSource"]
