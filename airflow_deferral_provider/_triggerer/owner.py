"""What the code here needs of the trigger that it runs for."""

from __future__ import annotations

from typing import Any, Protocol

from airflow_deferral_provider._airflow.sdk import Logged
from airflow_deferral_provider._contract.records import Plan
from airflow_deferral_provider.sources import Condition, Source


class Owner(Logged, Protocol):
    """``ConditionTrigger`` documents these."""

    condition: Condition
    connection_digest: str | None
    request_timeout: float | None
    plan: Plan

    @property
    def task_instance(self) -> Any: ...

    async def find_source(self) -> type[Source]: ...
