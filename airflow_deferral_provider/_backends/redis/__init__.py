from airflow_deferral_provider._backends.redis.source import RedisSource

__all__ = ["RedisSource"]
