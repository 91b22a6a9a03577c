"""The triggers that sensors build. Airflow shows and stores their names."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import TriggerEvent

from airflow_deferral_provider._backends.clock import ClockSource
from airflow_deferral_provider._backends.database.audit_table import AuditTableSource
from airflow_deferral_provider._backends.database.sql import SqlSource
from airflow_deferral_provider._backends.external_task import ExternalTaskSource
from airflow_deferral_provider._backends.file import FileSource
from airflow_deferral_provider._backends.http import HttpSource
from airflow_deferral_provider._backends.object_storage import ObjectStorageSource
from airflow_deferral_provider._backends.redis import RedisSource
from airflow_deferral_provider._backends.s3 import S3Source
from airflow_deferral_provider._checks.blocking import find_source
from airflow_deferral_provider._checks.rates import turn_to_write
from airflow_deferral_provider._checks.threads import off_the_loop
from airflow_deferral_provider._contract import events
from airflow_deferral_provider._triggerer.helpers.source import HelperSource, first_seen
from airflow_deferral_provider.sources import Source
from airflow_deferral_provider.triggers.base import ConditionTrigger


class AuditTableTrigger(ConditionTrigger):
    """Waits for a row in an audit table."""

    source = AuditTableSource


class DateTimeTrigger(ConditionTrigger):
    """Waits for an instant."""

    source = ClockSource


class ExternalTaskTrigger(ConditionTrigger):
    """Waits for runs, tasks or a task group of another DAG."""

    source = ExternalTaskSource


class FileTrigger(ConditionTrigger):
    """Waits for files."""

    source = FileSource


class HttpTrigger(ConditionTrigger):
    """Waits for an HTTP response."""

    source = HttpSource


class ObjectStorageTrigger(ConditionTrigger):
    """Waits for files in an object store."""

    source = ObjectStorageSource


class RedisKeyTrigger(ConditionTrigger):
    """Waits for a Redis key."""

    source = RedisSource


class S3KeyTrigger(ConditionTrigger):
    """Waits for objects in S3."""

    source = S3Source


class SqlTrigger(ConditionTrigger):
    """Waits for the first row of a query."""

    source = SqlSource


class PokeTrigger(ConditionTrigger):
    """Has a helper process call a sensor's own ``poke()``, until that is true or a worker should."""

    source = HelperSource

    def run(self) -> AsyncIterator[TriggerEvent]:
        # One that 0.2.0 stored has no key with which to send back what a poke has taken.
        return super().run() if self.plan.trust == "earned" else _wake_at_once()

    async def find_source(self) -> type[Source]:
        first_seen(self.condition["id"])  # now, so that one look-up serves all waits that are in line by then
        return self.source


class CheckTrigger(ConditionTrigger):
    """Only 0.1.0 stored this. It wakes its task, which then defers to a helper."""

    def run(self) -> AsyncIterator[TriggerEvent]:
        return _wake_at_once()


async def _wake_at_once() -> AsyncIterator[TriggerEvent]:
    await turn_to_write()
    yield TriggerEvent(events.dump(events.Recheck(), mask=str))


class SourceTrigger(ConditionTrigger):
    """
    The trigger of any source that has none named after it.

    :param source_path: the source's class, as ``module:Class``.
    """

    def __init__(self, *, source_path: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.source_path = source_path

    def serialize(self) -> tuple[str, dict[str, Any]]:
        path, arguments = super().serialize()
        return path, {"source_path": self.source_path, **arguments}

    async def find_source(self) -> type[Source]:
        return await off_the_loop(find_source, self.source_path)


def trigger_for(source: type[Source], **arguments: Any) -> ConditionTrigger:
    named = _named_trigger(source)
    return named(**arguments) if named else SourceTrigger(source_path=source_path(source), **arguments)


def source_path(source: type[Source]) -> str:
    """Ours are reached through their triggers' public names, which leaves their modules free to move."""
    named = _named_trigger(source)
    if named and named.__module__ == __name__:
        return f"{__package__}:{named.__name__}.source"
    return f"{source.__module__}:{source.__qualname__}"


def _named_trigger(source: type[Source]) -> type[ConditionTrigger] | None:
    return next(
        (each for each in ConditionTrigger.__subclasses__() if vars(each).get("source") is source), None
    )
