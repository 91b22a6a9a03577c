from airflow_deferral_provider.sources._s3.source import S3Source

__all__ = ["S3Source"]
