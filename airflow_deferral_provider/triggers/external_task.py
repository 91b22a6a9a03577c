from airflow_deferral_provider.sources._external_task import ExternalTaskSource
from airflow_deferral_provider.triggers.base import ConditionTrigger


class ExternalTaskTrigger(ConditionTrigger):
    """Waits for runs, tasks or a task group of another DAG."""

    source = ExternalTaskSource
