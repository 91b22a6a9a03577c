from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, TypeVar

from airflow_deferral_provider._backends.conditions import DatabaseCondition
from airflow_deferral_provider._backends.database import errors, listening
from airflow_deferral_provider._backends.database.pool import HookPool
from airflow_deferral_provider.sources import LastingFault, PassingFault, Source

if TYPE_CHECKING:
    from airflow_deferral_provider.sources import Topics


C = TypeVar("C", bound=DatabaseCondition)


class DatabaseSource(Source[C]):
    max_concurrency = 3  # a fourth connection may be listening

    async def open(self) -> None:
        self.pool = HookPool(self, self.hook_params())
        await self.pool.open()

    async def close(self) -> None:
        await self.pool.close()

    def hook_params(self) -> dict[str, Any] | None:
        """The user's, if the statements are the user's too."""
        return None

    def refuse_useless_channel(self, condition: C) -> None:
        """The worker's poke is where a mistake is reported."""
        kind = getattr(self.connection, "conn_type", "postgres")
        if self.on_worker and self.push_topic(condition) and kind != "postgres":
            raise LastingFault("notify_channel works only on a PostgreSQL connection")

    @classmethod
    def push_topic(cls, condition: C) -> Hashable | None:
        return condition.get("notify_channel")

    async def push_listen(self, topics: Topics) -> None:
        await listening.listen(self, topics)

    def is_passing(self, error: BaseException) -> bool:
        """Queries have had their errors judged already, so this is for the listener's."""
        verdict = None if isinstance(error, PassingFault | LastingFault) else errors.looks_passing(error)
        return super().is_passing(error) if verdict is None else verdict
