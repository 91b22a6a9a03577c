from airflow_deferral_provider.sources._check import FunctionSource
from airflow_deferral_provider.triggers.base import ConditionTrigger


class CheckTrigger(ConditionTrigger):
    """Waits for an importable function's result to be true. It finishes the waits that 0.1.0 deferred."""

    source = FunctionSource
