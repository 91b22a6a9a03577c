"""Decides when to check, and what to check together. Imports no Airflow and no backend."""

from airflow_deferral_provider._watcher.group import Backend, Group
from airflow_deferral_provider._watcher.wait import Outcome, Wait
from airflow_deferral_provider._watcher.watcher import Watcher

__all__ = ["Backend", "Group", "Outcome", "Wait", "Watcher"]
