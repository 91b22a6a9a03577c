"""What a user would put in plugins/."""

import asyncio
import os

from airflow_deferral_provider._airflow.sdk import AirflowSkipException
from airflow_deferral_provider.sensors import BaseDeferrableSensor
from airflow_deferral_provider.sources import Answer, Source


def size_of(path):
    return os.path.exists(path) and os.path.getsize(path)


async def size_of_async(path):
    return await asyncio.to_thread(size_of, path)


def echo(**arguments):
    return {name: type(value).__name__ for name, value in arguments.items()}


def read(path):
    with open(path) as file:
        return file.read()


def skip():
    raise AirflowSkipException("a holiday")


async def leave():
    raise SystemExit(3)


class QueueSource(Source):
    """Asks Redis for the lengths of lists, in batches."""

    async def open(self):
        self.client = await self.in_thread(self.make_client)

    def make_client(self):
        from redis.asyncio import Redis

        return Redis(
            host=self.connection.host,
            port=self.connection.port,
            password=self.connection.password,
            lib_version="",
        )

    async def close(self):
        await self.client.aclose()

    def batch_key(self, condition):
        return "all"

    async def check_many(self, conditions):
        pipeline = self.client.pipeline(transaction=False)
        for condition in conditions:
            pipeline.llen(condition["key"])
        async with self.request():
            return [
                Answer.found(length) if length else Answer.not_yet() for length in await pipeline.execute()
            ]


class QueueSensor(BaseDeferrableSensor):
    template_fields = ("key",)
    source_class = QueueSource

    def __init__(self, *, key, redis_conn_id, **kwargs):
        super().__init__(**kwargs)
        self.key, self.redis_conn_id = key, redis_conn_id

    def condition(self):
        return {"conn_id": self.redis_conn_id, "key": self.key}


def refuse():
    raise ConnectionRefusedError


def select(conn_id, sql):
    from airflow.providers.postgres.hooks.postgres import PostgresHook

    return PostgresHook(postgres_conn_id=conn_id).get_first(sql)[0]


async def read_async(path):
    return await asyncio.to_thread(read, path)
