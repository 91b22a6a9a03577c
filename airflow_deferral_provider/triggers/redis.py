from airflow_deferral_provider.sources._redis import RedisSource
from airflow_deferral_provider.triggers.base import ConditionTrigger


class RedisKeyTrigger(ConditionTrigger):
    """Waits for a Redis key."""

    source = RedisSource
