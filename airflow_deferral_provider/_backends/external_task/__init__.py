from airflow_deferral_provider._backends.external_task.source import ExternalTaskSource

__all__ = ["ExternalTaskSource"]
