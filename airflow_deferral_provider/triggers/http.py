from airflow_deferral_provider.sources._http import HttpSource
from airflow_deferral_provider.triggers.base import ConditionTrigger


class HttpTrigger(ConditionTrigger):
    """Waits for an HTTP response."""

    source = HttpSource
