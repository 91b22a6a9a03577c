"""Operators that start work elsewhere, then wait for it as a sensor does."""

from airflow_deferral_provider.operators.http_job import HttpJobOperator

__all__ = ["HttpJobOperator"]
