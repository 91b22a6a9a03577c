from airflow_deferral_provider.sources._check import FunctionSource
from airflow_deferral_provider.triggers.base import ConditionTrigger


class CheckTrigger(ConditionTrigger):
    """Waits for a function's result to be true."""

    source = FunctionSource
