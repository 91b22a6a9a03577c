"""Drives a sensor through poke, deferral, serialization, trigger and resume, with no scheduler."""

from airflow_deferral_provider.testing._clock import FakeClock
from airflow_deferral_provider.testing._run import SensorRun, run_sensor
from airflow_deferral_provider.testing._upstream import FakeDag

__all__ = ["FakeClock", "FakeDag", "SensorRun", "run_sensor"]
