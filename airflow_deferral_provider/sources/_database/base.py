from __future__ import annotations

from airflow_deferral_provider.sources._base import Source
from airflow_deferral_provider.sources._database import errors


class DatabaseSource(Source):
    max_concurrency = 3

    def is_passing(self, error: BaseException) -> bool:
        verdict = errors.is_passing(error)
        return super().is_passing(error) if verdict is None else verdict
