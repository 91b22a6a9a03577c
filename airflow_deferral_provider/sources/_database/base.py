from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from airflow_deferral_provider._errors import LastingFault
from airflow_deferral_provider.sources._answer import Answer, Condition
from airflow_deferral_provider.sources._base import Source
from airflow_deferral_provider.sources._database import errors, postgres

if TYPE_CHECKING:
    from airflow_deferral_provider._watcher import Topics


class DatabaseSource(Source):
    """A condition may name a PostgreSQL ``"notify_channel"``."""

    max_concurrency = 3  # a fourth connection may be listening

    async def _answer(self, conditions: Sequence[Condition]) -> Sequence[Answer | Exception]:
        # The worker's poke is where a mistake is reported.
        if (
            self._on_worker
            and self._topic(conditions[0])
            and getattr(self.connection, "conn_type", "postgres") != "postgres"
        ):
            return [LastingFault("notify_channel works only on a PostgreSQL connection")]
        return await super()._answer(conditions)

    @staticmethod
    def _topic(condition: Condition) -> Hashable | None:
        return condition.get("notify_channel")

    async def _listen(self, topics: Topics) -> None:
        if not postgres.is_supported(self.connection):
            raise LastingFault("the connection has extras that asyncpg, which listens, does not support")
        pool = postgres.PostgresPool(self)
        await pool.open()
        await pool.listen(topics)

    def is_passing(self, error: BaseException) -> bool:
        verdict = errors.is_passing(error)
        return super().is_passing(error) if verdict is None else verdict
