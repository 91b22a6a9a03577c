from airflow_deferral_provider.sources._redis.source import RedisSource

__all__ = ["RedisSource"]
