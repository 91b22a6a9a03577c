from __future__ import annotations

import asyncio
from collections.abc import Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider._airflow.clients import redis_tls_connection
from airflow_deferral_provider._backends.conditions import RedisCondition
from airflow_deferral_provider.sources import (
    Answer,
    LastingFault,
    Source,
    causes,
    is_refused_certificate,
)

if TYPE_CHECKING:
    from airflow_deferral_provider.sources import Topics

_ABSENT = "no such key"
MAX_VALUE_BYTES = 1024 * 1024
#: Keys in one round trip. redis-py builds and parses a pipeline without yielding to the loop.
_BATCH = 500
_FEW = 20
#: Values in one round trip, each of which may be of the greatest size.
_VALUES = 16
_TLS_OPTIONS = ("ssl", "ssl_cert_reqs", "ssl_ca_certs", "ssl_keyfile", "ssl_certfile", "ssl_check_hostname")
_PASSING_REPLIES = ("BUSY", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "TRYAGAIN", "OOM")


class RedisSource(Source[RedisCondition]):
    max_concurrency = 2
    push_interval = 0.05  # a key may live for a fraction of a second
    _client: Any = None

    async def open(self) -> None:
        await self.require_modules("airflow-deferral-provider[redis]", "redis.asyncio")
        self._is_cluster = bool(self.connection.extra_dejson.get("cluster"))
        self._client = await self.in_thread(self._make_client)

    async def close(self) -> None:
        if self._client is not None:
            await self._client.aclose()

    def batch_key(self, condition: RedisCondition) -> Hashable | None:
        condition["key"].encode(), condition["read_value"]  # a malformed one raises, and so goes alone
        return "keys"

    async def check_many(self, conditions: Sequence[RedisCondition]) -> Sequence[Answer | Exception]:
        results: list[Answer | Exception] = []
        for start in range(0, len(conditions), _BATCH):
            batch = conditions[start : start + _BATCH]
            results += (
                [Answer.not_yet(_ABSENT)] * len(batch)
                if await self._none_exist(batch)
                else await self._read(batch)
            )
        return results

    async def _none_exist(self, conditions: Sequence[RedisCondition]) -> bool:
        """The usual answer, at a twentieth of a pipeline's cost. A cluster cannot give it."""
        from redis.exceptions import ResponseError

        if self._is_cluster or len(conditions) < _FEW:
            return False
        try:
            async with self.request():
                return not await self._client.exists(*(condition["key"] for condition in conditions))
        except ResponseError:  # one forbidden key, or a proxy that takes one key at a time
            return False

    async def _read(self, conditions: Sequence[RedisCondition]) -> list[Answer | Exception]:
        if len(conditions) <= _VALUES:
            return await self._read_at_once(conditions)
        results = await self._read_at_once([{**condition, "read_value": False} for condition in conditions])
        with_value = [
            index
            for index, result in enumerate(results)
            if conditions[index]["read_value"] and isinstance(result, Answer) and result.state == "found"
        ]
        for start in range(0, len(with_value), _VALUES):
            indexes = with_value[start : start + _VALUES]
            values = await self._read_at_once([conditions[index] for index in indexes])
            for index, result in zip(indexes, values, strict=True):
                results[index] = (
                    result if self.on_worker or isinstance(result, Exception) else result.trimmed()
                )
        return results

    async def _read_at_once(self, conditions: Sequence[RedisCondition]) -> list[Answer | Exception]:
        # Not a transaction: one key's error must not fail the others, nor keys span a cluster's slots.
        pipeline = self._client.pipeline(transaction=False)
        for condition in conditions:
            pipeline.exists(condition["key"])
            if condition["read_value"]:
                pipeline.getrange(condition["key"], 0, MAX_VALUE_BYTES).exists(condition["key"])
        async with self.request():
            replies = iter(await pipeline.execute(raise_on_error=False))
        return [
            _answer(condition["key"], *(next(replies) for _ in range(3 if condition["read_value"] else 1)))
            for condition in conditions
        ]

    @classmethod
    def push_topic(cls, condition: RedisCondition) -> Hashable:
        return str(condition["key"])

    async def push_listen(self, topics: Topics) -> None:
        from airflow_deferral_provider._backends.redis.push import Listener

        client = self._client
        if not self._is_cluster:
            await Listener(client.connection_pool, topics, lambda key: True).run()
            return
        await client.initialize()
        layout = {node.name for node in client.get_primaries()}
        async with asyncio.TaskGroup() as tasks:
            for node in client.get_primaries():
                owns = partial(lambda name, key: client.get_node_from_key(key).name == name, node.name)
                tasks.create_task(Listener(node, topics, owns).run())
            while layout == {node.name for node in client.get_primaries()}:  # noqa: ASYNC110
                await asyncio.sleep(5)
            raise ConnectionResetError("the cluster's primaries have changed")

    def is_passing(self, error: BaseException) -> bool:
        if self._client is None:
            return super().is_passing(error)
        from redis import exceptions

        chain = list(causes(error))
        refused = exceptions.AuthenticationError | exceptions.AuthorizationError
        if is_refused_certificate(error) or any(isinstance(cause, refused) for cause in chain):
            return False
        kinds = (
            exceptions.ConnectionError,
            exceptions.TimeoutError,
            exceptions.ClusterError,
            exceptions.SlotNotCoveredError,
            exceptions.TryAgainError,
        )
        return str(error).startswith(_PASSING_REPLIES) or any(isinstance(cause, kinds) for cause in chain)

    def _make_client(self) -> Any:
        """The client that ``RedisHook`` would make, which has no async form."""
        from redis import asyncio as redis
        from redis.asyncio.retry import Retry
        from redis.backoff import NoBackoff

        connection, extra = self.connection, self.connection.extra_dejson
        no_password = str(connection.password).lower() in ("none", "false", "")
        arguments = {
            "host": connection.host or "localhost",
            "port": connection.port or 6379,
            "username": connection.login or None,
            "password": None if no_password else connection.password,
            "protocol": 2,
            "socket_timeout": None,  # request() sets the limit
            "retry": Retry(NoBackoff(), 1),  # for a pooled connection that has gone stale
            **{name: extra[name] for name in _TLS_OPTIONS if name in extra},
        }
        client: Any
        if self._is_cluster:
            if extra.get("db") not in (None, 0, "0"):
                raise LastingFault(
                    f"a Redis cluster has only db 0, but the connection asks for {extra['db']!r}"
                )
            addresses = [
                node.strip().partition(":") for node in (extra.get("startup_nodes") or "").split(",")
            ]
            nodes = [
                redis.cluster.ClusterNode(host, int(port or 6379)) for host, _, port in addresses if host
            ]
            client = redis.RedisCluster(startup_nodes=nodes, **arguments)
        else:
            client = redis.Redis(db=extra.get("db") or 0, **arguments)
            if extra.get("ssl"):
                client.connection_pool.connection_class = redis_tls_connection(self.in_thread)
        return client


def _answer(key: str, exists: Any, value: Any = None, still_exists: Any = 1) -> Answer | Exception:
    if isinstance(value, Exception) and "WRONGTYPE" in str(value):
        exists, value = 1, None
    for reply in (exists, value, still_exists):
        if isinstance(reply, Exception):
            return reply
    if value and len(value) > MAX_VALUE_BYTES:
        return LastingFault(f"its value is over the {MAX_VALUE_BYTES} bytes that read_value returns")
    # GETRANGE gives an empty value for a missing key too, so one counts only between two sightings.
    if value or (exists and (still_exists or value is None)):
        return Answer.found({"key": key, "value": value})
    return Answer.not_yet(_ABSENT)
