"""Decides when to check, and what to check together. Imports no Airflow and no backend."""

from airflow_deferral_provider._watcher.backend import Load
from airflow_deferral_provider._watcher.time_limit import TimeLimit
from airflow_deferral_provider._watcher.topics import Topics
from airflow_deferral_provider._watcher.wait import Interval, Wait
from airflow_deferral_provider._watcher.watcher import Watcher

__all__ = ["Interval", "Load", "TimeLimit", "Topics", "Wait", "Watcher"]
