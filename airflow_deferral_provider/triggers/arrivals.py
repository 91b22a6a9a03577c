"""Asset watchers: one event for each object or row that arrives."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import nullcontext, suppress
from datetime import datetime, timedelta
from typing import Any, ClassVar

from airflow.triggers.base import TriggerEvent

from airflow_deferral_provider._airflow.assets import EventTrigger, has_state_store
from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider._contract.cursor import Arrival
from airflow_deferral_provider._contract.plain import fingerprint, is_plain
from airflow_deferral_provider._runtime.arrivals import Arrivals
from airflow_deferral_provider.sources import Condition, LastingFault, Source, _locations
from airflow_deferral_provider.sources._database.audit_rows import AuditRowsSource
from airflow_deferral_provider.sources._file import FileSource
from airflow_deferral_provider.sources._s3 import S3Source
from airflow_deferral_provider.sources.arguments import one_or_many, seconds, text
from airflow_deferral_provider.triggers.base import classpath


class ArrivalTrigger(EventTrigger):  # type: ignore[misc]
    """
    :param poke_interval: seconds between checks.
    :param lookback: how much earlier than the newest arrival another may be dated, and still be caught.
    """

    source: ClassVar[type[Source]]

    def __init__(
        self, arguments: dict[str, Any], poke_interval: float | timedelta, lookback: float | timedelta
    ) -> None:
        super().__init__()
        self._arguments = arguments
        self.poke_interval: Any = poke_interval
        self.lookback: Any = lookback
        # The triggerer exits if a constructor raises. There, run() meets the error again, and logs it.
        with suppress(Exception) if _is_in_triggerer() else nullcontext():
            self.poke_interval = seconds("poke_interval", poke_interval)
            self.lookback = seconds("lookback", lookback)
            self._refuse_what_cannot_work()

    def _refuse_what_cannot_work(self) -> None:
        if not has_state_store(self):
            raise RuntimeError(
                f"{type(self).__name__} needs Airflow 3.3 or later, which can store its cursor. "
                "On this version, schedule the DAG by time and wait with a sensor."
            )
        self._condition()
        for name, value in self._arguments.items():
            if not is_plain(value) or not (name.endswith("conn_id") or masked(value) == value):
                raise ValueError(
                    f"{name} is stored with the DAG, so it must be plain JSON and hold no secret"
                )

    def serialize(self) -> tuple[str, dict[str, Any]]:
        timing = {"poke_interval": self.poke_interval, "lookback": self.lookback}
        return classpath(self), {**self._arguments, **timing}

    def _condition(self) -> Condition:
        raise NotImplementedError

    def _arrival(self, item: Any) -> Arrival:
        """Reads one item that the source has listed."""
        return Arrival(*item)

    async def run(self) -> AsyncIterator[TriggerEvent]:
        async for payload in Arrivals(self, self._condition, self._cursor_key, self._arrival).payloads():
            yield TriggerEvent(payload)

    @property
    def _cursor_key(self) -> str:
        # Not the timing: changing that must not lose the cursor.
        return f"deferral.cursor.{fingerprint([type(self).__name__, self._arguments])}"


def _is_in_triggerer() -> bool:
    """It builds its triggers on an event loop, and no DAG is parsed on one."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


class NewS3ObjectTrigger(ArrivalTrigger):
    """
    Fires for each new or changed object, with its bucket, key, size, ETag and time.

    :param bucket_key: a wildcard pattern, such as ``s3://landing/*.csv``, or a prefix that ends in ``/``.
    :param bucket_name: the bucket, unless ``bucket_key`` is a URL.
    :param aws_conn_id: the AWS connection; None for the default credential chain.
    """

    source = S3Source

    def __init__(
        self,
        *,
        bucket_key: str,
        bucket_name: str | None = None,
        aws_conn_id: str | None = "aws_default",
        poke_interval: float | timedelta = 60,
        lookback: float | timedelta = 3600,
    ) -> None:
        arguments = {"bucket_key": bucket_key, "bucket_name": bucket_name, "aws_conn_id": aws_conn_id}
        super().__init__(arguments, poke_interval, lookback)

    def _condition(self) -> Condition:
        arguments = self._arguments
        keys = _locations.s3_keys(arguments["bucket_key"], arguments["bucket_name"], "wildcard")
        return {
            "conn_id": arguments["aws_conn_id"] or None,
            # No worker has settled whether there is one.
            "options": {"optional_connection": True} if arguments["aws_conn_id"] == "aws_default" else {},
            "keys": [[bucket, f"{key}*" if key.endswith("/") else key] for bucket, key in keys],
            "match": "wildcard",
            "metadata_keys": None,
        }

    def _arrival(self, item: Any) -> Arrival:
        return Arrival(datetime.fromisoformat(item["last_modified"]).timestamp(), item)


class NewFileTrigger(ArrivalTrigger):
    """
    Fires for each new or changed file, with its path, size and time.

    :param filepath: a folder or a glob, as for ``FileSensor``.
    :param fs_conn_id: the file system connection.
    :param recursive: let ``**`` match any depth of folders.
    """

    source = FileSource

    def __init__(
        self,
        *,
        filepath: str,
        fs_conn_id: str = "fs_default",
        recursive: bool = False,
        poke_interval: float | timedelta = 60,
        lookback: float | timedelta = 3600,
    ) -> None:
        arguments = {
            "filepath": str(filepath) if isinstance(filepath, os.PathLike | int) else filepath,
            "fs_conn_id": fs_conn_id,
            "recursive": recursive,
        }
        super().__init__(arguments, poke_interval, lookback)

    def _condition(self) -> Condition:
        arguments = self._arguments
        conn_id = text("fs_conn_id", arguments["fs_conn_id"])
        return {
            "conn_id": conn_id,
            "filepath": text("filepath", arguments["filepath"]),
            "recursive": arguments["recursive"],
        }


class NewAuditRowTrigger(ArrivalTrigger):
    """
    Fires for each new or changed row in a success state, with the row.

    :param conn_id: any connection whose hook is a ``DbApiHook``.
    :param audit_table: ``table`` or ``schema.table``.
    :param time_column: when each row was last written. Without a zone, it is taken for UTC.
    :param match: values that the row's columns must equal.
    :param status_column: the column that holds the state.
    :param success_states: the states that count.
    """

    source = AuditRowsSource

    def __init__(
        self,
        *,
        conn_id: str,
        audit_table: str,
        time_column: str,
        match: dict[str, Any] | None = None,
        status_column: str = "status",
        success_states: Any = ("success",),
        poke_interval: float | timedelta = 60,
        lookback: float | timedelta = 3600,
    ) -> None:
        if isinstance(match, Mapping):  # Airflow tells watchers apart by key order too
            match = dict(sorted(match.items(), key=lambda item: str(item[0])))
        with suppress(LastingFault):  # it is refused along with the other arguments
            success_states = one_or_many("success_states", success_states)
        arguments = {
            "conn_id": conn_id,
            "audit_table": audit_table,
            "time_column": time_column,
            "match": match or {},
            "status_column": status_column,
            "success_states": success_states,
        }
        super().__init__(arguments, poke_interval, lookback)

    def _condition(self) -> Condition:
        arguments = dict(self._arguments)
        time_column = text("time_column", arguments.pop("time_column"))
        return {**_locations.audit_rows(**arguments), "time_column": time_column}
