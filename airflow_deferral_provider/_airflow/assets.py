"""The base class of asset watchers, and the store that Airflow 3.3 gives them."""

from __future__ import annotations

from typing import Any

from airflow.triggers import base

#: Airflow 2 has no such class. A watcher is still importable there, so that it can say why it will not run.
EventTrigger: Any = getattr(base, "BaseEventTrigger", base.BaseTrigger)
#: From Airflow 3.4, a watcher may name the queue of its triggerers.
TAKES_A_QUEUE = hasattr(EventTrigger, "trigger_queue_inherited_from_task")


def has_state_store(trigger: Any) -> bool:
    return hasattr(trigger, "asset_state_store")


class StateStore:
    """One asset's state store."""

    def __init__(self, accessor: Any) -> None:
        self._accessor = accessor

    @classmethod
    def all_of(cls, trigger: Any) -> list[StateStore]:
        """Equal watchers of several assets share one trigger, and Airflow has no public list of them."""
        accessors = trigger.asset_state_store
        if accessors is None:
            raise RuntimeError(f"{type(trigger).__name__} works only as the trigger of an AssetWatcher")
        return [*map(cls, getattr(accessors, "_by_name", {}).values() or [accessors])]

    async def get(self, key: str) -> Any:
        return await self._call("get", key)

    async def set(self, key: str, value: Any) -> None:
        await self._call("set", key, value)

    async def _call(self, method: str, *arguments: Any) -> Any:
        from asgiref.sync import sync_to_async

        # aget and aset came in Airflow 3.3.2.
        call = getattr(self._accessor, f"a{method}", None) or sync_to_async(getattr(self._accessor, method))
        return await call(*arguments)
