from airflow_deferral_provider._runtime.helpers.source import HelperSource
from airflow_deferral_provider.triggers.base import ConditionTrigger


class PokeTrigger(ConditionTrigger):
    """Has a helper process call a sensor's own ``poke()``, until that says that a worker should."""

    source = HelperSource
