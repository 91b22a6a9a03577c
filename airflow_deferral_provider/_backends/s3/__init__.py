from airflow_deferral_provider._backends.s3.source import S3Source

__all__ = ["S3Source"]
