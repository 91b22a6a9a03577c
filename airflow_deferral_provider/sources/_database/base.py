from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

from airflow_deferral_provider.sources import Condition, LastingFault, Source
from airflow_deferral_provider.sources._database import errors, postgres

if TYPE_CHECKING:
    from airflow_deferral_provider.sources import Topics


class DatabaseSource(Source):
    """A condition may name a PostgreSQL ``"notify_channel"``."""

    max_concurrency = 3  # a fourth connection may be listening

    def refuse_useless_channel(self, condition: Condition) -> None:
        """The worker's poke is where a mistake is reported."""
        kind = getattr(self.connection, "conn_type", "postgres")
        if self.on_worker and self.push_topic(condition) and kind != "postgres":
            raise LastingFault("notify_channel works only on a PostgreSQL connection")

    @classmethod
    def lane(cls, condition: Condition) -> Hashable:
        return tuple(condition["table"])

    @classmethod
    def push_topic(cls, condition: Condition) -> Hashable | None:
        return condition.get("notify_channel")

    async def push_listen(self, topics: Topics) -> None:
        if not postgres.is_supported(self.connection):
            raise LastingFault("the connection has extras that asyncpg, which listens, does not support")
        pool = postgres.PostgresPool(self)
        await pool.open()
        await pool.listen(topics)

    def is_passing(self, error: BaseException) -> bool:
        verdict = errors.is_passing(error)
        return super().is_passing(error) if verdict is None else verdict
