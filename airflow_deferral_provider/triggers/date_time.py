from airflow_deferral_provider.sources._date_time import ClockSource
from airflow_deferral_provider.triggers.base import ConditionTrigger


class DateTimeTrigger(ConditionTrigger):
    """Waits for an instant."""

    source = ClockSource
