from airflow_deferral_provider.sources._file import FileSource
from airflow_deferral_provider.triggers.base import ConditionTrigger


class FileTrigger(ConditionTrigger):
    """Waits for files."""

    source = FileSource
