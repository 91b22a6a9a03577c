from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider._backends import descriptions
from airflow_deferral_provider.sensors.base import BaseDeferrableSensor
from airflow_deferral_provider.sources import arguments

if TYPE_CHECKING:
    from airflow_deferral_provider._backends.conditions import RedisCondition


class RedisKeySensor(BaseDeferrableSensor):
    """
    Waits for a key in Redis, and returns ``{"key": ..., "value": ...}``.

    :param key: the key, taken literally.
    :param redis_conn_id: the Redis connection.
    :param read_value: read a string key's value at the moment it is seen. Otherwise the value is None.
    """

    template_fields: Sequence[str] = ("key", "redis_conn_id")
    ui_color = "#f0eee4"
    source_class = "airflow_deferral_provider._backends.redis:RedisSource"

    def __init__(self, *, key: str, redis_conn_id: str, read_value: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.key = key
        self.redis_conn_id = redis_conn_id
        self.read_value = read_value

    def condition(self) -> RedisCondition:
        return {
            "conn_id": arguments.text("redis_conn_id", self.redis_conn_id),
            "key": arguments.text("key", self.key),
            "read_value": bool(self.read_value),
        }

    def describe(self) -> str:
        return descriptions.redis_key(self.key, self.redis_conn_id)
