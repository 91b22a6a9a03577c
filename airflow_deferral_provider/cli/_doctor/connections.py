"""Opens a connection with the client that the triggerer would use, and asks it something harmless."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from airflow_deferral_provider import sensors
from airflow_deferral_provider._airflow.connections import including_the_database
from airflow_deferral_provider._backends.object_storage import ObjectStorageSource
from airflow_deferral_provider._backends.s3 import S3Source, errors
from airflow_deferral_provider._checks import blocking
from airflow_deferral_provider.cli._doctor.finding import Finding
from airflow_deferral_provider.sources import Answer, LastingFault, PassingFault

_SCHEMES = {"google_cloud_platform": "gs", "wasb": "abfs", "adls": "abfs", "sftp": "sftp", "ssh": "sftp"}


def examine(conn_id: str) -> Finding:
    check = f"connection {conn_id}"
    try:
        with including_the_database():
            return Finding("ok", check, _probe(conn_id))
    except PassingFault as fault:
        return Finding(
            "error", check, f"No answer: {fault}", "Check the server, and this machine's route to it."
        )
    except LastingFault as fault:
        return Finding("error", check, str(fault), "Correct the connection, or install what is named.")


def _probe(conn_id: str) -> str:
    connection = blocking.look_up(conn_id, optional=conn_id == "aws_default")
    kind = connection.conn_type if connection else "aws"
    if kind == "aws":
        return blocking.check(_S3Probe, connection, {}).note
    if kind in _SCHEMES:
        blocking.check(_StoreProbe, connection, {"options": {"scheme": _SCHEMES[kind]}})
        return (
            f"The {_SCHEMES[kind]}:// client was made. With no bucket or path to ask for, no more is known."
        )
    if kind == "fs":
        if not os.access(connection.extra_dejson.get("path") or os.curdir, os.R_OK | os.X_OK):
            raise LastingFault("Its path is missing or unreadable on this machine.")
        return "Its path is readable on this machine."
    if kind == "redis":
        _ask(sensors.RedisKeySensor, redis_conn_id=conn_id, key="airflow-deferral-doctor")
        return "Redis answers."
    if kind in ("http", "https"):
        harmless = [str(status) for status in range(400, 500) if status not in (401, 403, 407)]
        _ask(sensors.HttpSensor, http_conn_id=conn_id, endpoint="", response_error_codes_allowlist=harmless)
        return "The server answers a GET of its base URL."
    _ask(sensors.SqlSensor, conn_id=conn_id, sql="SELECT 1 FROM dual" if kind == "oracle" else "SELECT 1")
    if kind == "postgres":  # AuditTableSensor has a client of its own
        row = {
            "audit_table": "pg_catalog.pg_namespace",
            "match": {"nspname": "-"},
            "status_column": "nspname",
        }
        _ask(sensors.AuditTableSensor, conn_id=conn_id, **row)
    return "The database answers."


def _ask(sensor_class: Any, **arguments: Any) -> None:
    sensor = sensor_class(task_id="doctor", **arguments)
    condition = sensor.condition()
    blocking.check(sensor.source_class, blocking.look_up(condition["conn_id"]), condition)


class _S3Probe(S3Source):
    async def check_many(self, conditions: Sequence[Any]) -> Sequence[Answer | Exception]:
        try:
            async with self.request():
                await self._reader.client.list_buckets()
        except Exception as error:
            if errors.code(error) != "AccessDenied":
                raise
            return [Answer.not_yet("S3 answers. The role may not list buckets, which no sensor needs.")]
        return [Answer.not_yet("S3 answers, and accepts the credentials.")]


class _StoreProbe(ObjectStorageSource):
    async def check(self, condition: Any) -> Answer:
        await self.in_thread(self._connect)
        return Answer.found()
