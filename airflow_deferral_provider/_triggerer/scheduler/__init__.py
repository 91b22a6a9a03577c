"""Decides when to check, and what to check together. Imports no Airflow and no backend."""

from airflow_deferral_provider._triggerer.scheduler.backend import Load
from airflow_deferral_provider._triggerer.scheduler.lanes import Turns
from airflow_deferral_provider._triggerer.scheduler.scheduler import Scheduler
from airflow_deferral_provider._triggerer.scheduler.subscription import Interval, Subscription
from airflow_deferral_provider._triggerer.scheduler.topics import Topics

__all__ = ["Interval", "Load", "Scheduler", "Subscription", "Topics", "Turns"]
