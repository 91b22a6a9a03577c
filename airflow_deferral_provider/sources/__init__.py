"""All I/O. A source opens a client and checks conditions; it knows no task and no timeout."""

from airflow_deferral_provider._errors import LastingFault, PassingFault
from airflow_deferral_provider.sources._answer import Answer
from airflow_deferral_provider.sources._base import Source

__all__ = ["Answer", "LastingFault", "PassingFault", "Source"]
