"""Asset watchers: one event for each object or row that arrives."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import nullcontext, suppress
from datetime import datetime, timedelta
from typing import Any, ClassVar

from airflow.triggers.base import TriggerEvent

from airflow_deferral_provider._airflow.assets import TAKES_A_QUEUE, EventTrigger, has_state_store
from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider._backends import locations
from airflow_deferral_provider._backends.database.audit_rows import AuditRowsSource
from airflow_deferral_provider._backends.file import FileSource
from airflow_deferral_provider._backends.s3 import S3Source
from airflow_deferral_provider._contract.cursor import Arrival, Cursor
from airflow_deferral_provider._contract.file_cursor import FileCursor
from airflow_deferral_provider._contract.plain import fingerprint, is_plain
from airflow_deferral_provider._triggerer.asset_watcher import AssetWatcher
from airflow_deferral_provider.sources import Condition, LastingFault, Source
from airflow_deferral_provider.sources.arguments import one_or_many, seconds, text
from airflow_deferral_provider.triggers.base import classpath


class ArrivalTrigger(EventTrigger):  # type: ignore[misc]
    """
    :param poke_interval: seconds between checks.
    :param lookback: how much earlier than the newest arrival another may be dated, and still be caught.
    :param queue: from Airflow 3.4, the queue of the triggerers that are to run it.
    """

    source: ClassVar[type[Source]]

    def __init__(
        self, arguments: dict[str, Any], queue: str | None, **timing: float | timedelta | None
    ) -> None:
        super().__init__()
        self.queue = queue
        self._arguments = arguments
        self._timing: dict[str, Any] = timing
        # The triggerer exits if a constructor raises. There, run() meets the error again, and logs it.
        with suppress(Exception) if _is_in_triggerer() else nullcontext():
            self._timing = {name: seconds(name, value) for name, value in timing.items()}
            self._refuse_what_cannot_work()

    @property
    def poke_interval(self) -> Any:
        return self._timing["poke_interval"]

    @property
    def lookback(self) -> Any:
        return self._timing["lookback"]

    def _refuse_what_cannot_work(self) -> None:
        if not has_state_store(self):
            raise RuntimeError(
                f"{type(self).__name__} needs Airflow 3.3 or later, which can store its cursor. "
                "On this version, schedule the DAG by time and wait with a sensor."
            )
        if self.queue is not None and not TAKES_A_QUEUE:
            raise RuntimeError("A watcher's queue needs Airflow 3.4 or later. This version would ignore it.")
        self._condition()
        for name, value in self._arguments.items():
            if not is_plain(value) or not (name.endswith("conn_id") or masked(value) == value):
                raise ValueError(
                    f"{name} is stored with the DAG, so it must be plain JSON and hold no secret"
                )

    def serialize(self) -> tuple[str, dict[str, Any]]:
        # Airflow knows a watcher by these, and would keep it on its old queue if that were not among them.
        queue = {} if self.queue is None else {"queue": self.queue}
        return classpath(self), {**self._arguments, **self._timing, **queue}

    def _condition(self) -> Condition:
        raise NotImplementedError

    def _arrival(self, item: Any) -> Arrival:
        """Reads one item that the source has listed."""
        return Arrival(*item)

    def _new_cursor(self) -> Cursor | FileCursor:
        raise NotImplementedError

    async def run(self) -> AsyncIterator[TriggerEvent]:
        watcher = AssetWatcher(
            self,
            self.source,
            self.poke_interval,
            self._condition,
            self._cursor_key,
            self._new_cursor,
            self._arrival,
        )
        async for payload in watcher.payloads():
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
        queue: str | None = None,
    ) -> None:
        arguments = {"bucket_key": bucket_key, "bucket_name": bucket_name, "aws_conn_id": aws_conn_id}
        super().__init__(arguments, queue, poke_interval=poke_interval, lookback=lookback)

    def _condition(self) -> Condition:
        arguments = self._arguments
        keys = locations.s3_keys(arguments["bucket_key"], arguments["bucket_name"], "wildcard")
        return {
            "conn_id": arguments["aws_conn_id"] or None,
            # No worker has settled whether there is one.
            "options": {"optional_connection": True} if arguments["aws_conn_id"] == "aws_default" else {},
            "keys": [[bucket, f"{key}*" if key.endswith("/") else key] for bucket, key in keys],
            "match": "wildcard",
            "metadata_keys": None,
        }

    def _new_cursor(self) -> Cursor:
        return Cursor(time.time() - self.lookback, self.lookback)  # S3 refuses a client whose clock is off

    def _arrival(self, item: Any) -> Arrival:
        return Arrival(datetime.fromisoformat(item["last_modified"]).timestamp(), item)


class NewFileTrigger(ArrivalTrigger):
    """
    Fires for each new or changed file, with its path, size and time.

    :param filepath: a folder or a glob, as for ``FileSensor``.
    :param fs_conn_id: the file system connection.
    :param recursive: let ``**`` match any depth of folders.
    :param quiet_period: for how long a file must not have changed. By default it is ``poke_interval``, but at
        least five seconds.
    """

    source = FileSource

    def __init__(
        self,
        *,
        filepath: str,
        fs_conn_id: str = "fs_default",
        recursive: bool = False,
        quiet_period: float | timedelta | None = None,
        poke_interval: float | timedelta = 60,
        lookback: float | timedelta = 3600,
        queue: str | None = None,
    ) -> None:
        arguments = {
            "filepath": str(filepath) if isinstance(filepath, os.PathLike | int) else filepath,
            "fs_conn_id": fs_conn_id,
            "recursive": recursive,
        }
        quiet = {} if quiet_period is None else {"quiet_period": quiet_period}
        super().__init__(arguments, queue, poke_interval=poke_interval, lookback=lookback, **quiet)

    def _new_cursor(self) -> FileCursor:
        return FileCursor(self.lookback, self._timing.get("quiet_period") or max(self.poke_interval, 5.0))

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
    :param time_column: when each row was last written. It may be in any zone.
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
        queue: str | None = None,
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
        super().__init__(arguments, queue, poke_interval=poke_interval, lookback=lookback)

    def _new_cursor(self) -> Cursor:
        return Cursor(0.0, self.lookback)  # the column's clock is not ours, so the rows set the first floor

    def _condition(self) -> Condition:
        arguments = dict(self._arguments)
        time_column = text("time_column", arguments.pop("time_column"))
        return {**locations.audit_rows(**arguments), "time_column": time_column}
