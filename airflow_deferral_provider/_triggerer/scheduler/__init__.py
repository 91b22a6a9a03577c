"""
Decides when to check, and what to check together. Imports no Airflow and no backend.

It puts waits into groups, by source, connection and client options. Asset watchers have groups of their own.

- Equal conditions share one entry. Checks fall due at whole multiples of their interval, so waits that began
  at different times fall due together. The source's ``batch_key`` says which of them go into one call.
- A trigger is woken only when its outcome changes. If its group crashes, it asks for a worker.
- A notification makes a condition due. At most 50 batches of such checks run in a second, and after one that
  takes over 0.5 s, the next waits three times as long. A listener notifies each topic when it subscribes to
  it, so after a reconnect everything is checked once.
"""

from airflow_deferral_provider._triggerer.scheduler.backend import Load
from airflow_deferral_provider._triggerer.scheduler.lanes import Turns
from airflow_deferral_provider._triggerer.scheduler.scheduler import Scheduler
from airflow_deferral_provider._triggerer.scheduler.subscription import Interval, Subscription
from airflow_deferral_provider._triggerer.scheduler.topics import Topics

__all__ = ["Interval", "Load", "Scheduler", "Subscription", "Topics", "Turns"]
