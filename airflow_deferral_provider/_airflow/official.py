"""Knows the official sensors that one of our sources can watch for, in each version, and reads them."""

from __future__ import annotations

import inspect
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from typing import Any

from airflow_deferral_provider._airflow import sdk
from airflow_deferral_provider._airflow.operators import given_argument

_PROVIDERS = {
    "S3KeySensor": "amazon.aws.sensors.s3",
    "SqlSensor": "common.sql.sensors.sql",
    "HttpSensor": "http.sensors.http",
    "RedisKeySensor": "redis.sensors.redis_key",
    "ExternalTaskSensor": "standard.sensors.external_task",
    "DateTimeSensor": "standard.sensors.date_time",
    "TimeSensor": "standard.sensors.time",
    "TimeDeltaSensor": "standard.sensors.time_delta",
    "FileSensor": "standard.sensors.filesystem",
    "GCSObjectExistenceSensor": "google.cloud.sensors.gcs",
    "WasbBlobSensor": "microsoft.azure.sensors.wasb",
}
_IN_AIRFLOW_2 = {
    "ExternalTaskSensor": "external_task",
    "DateTimeSensor": "date_time",
    "TimeSensor": "time_sensor",
    "TimeDeltaSensor": "time_delta",
    "FileSensor": "filesystem",
}
_PATHS = frozenset(
    [f"airflow.providers.{module}.{name}" for name, module in _PROVIDERS.items()]
    + [f"airflow.sensors.{module}.{name}" for name, module in _IN_AIRFLOW_2.items()]
)
#: What their pokes set for themselves. A later process does without it.
_SCRATCH = {"ExternalTaskSensor": {"external_dates_filter", "_has_checked_existence"}, "FileSensor": {"path"}}


def name_of(sensor: Any) -> str | None:
    """That of its official class, if it is one of those above and differs in nothing but its arguments."""
    order = type(sensor).__mro__
    base = next((each for each in order if _path_of(each) in _PATHS and _is_no_wrapper(each)), None)
    if base is None:
        return None
    theirs = {name for each in base.__mro__ for name, member in vars(each).items() if _is_code(member)}
    on_the_instance = {name for name, each in vars(sensor).items() if _is_code(each)}
    if _is_patched(base) or (on_the_instance & theirs) - {"pre_execute"}:  # a resume replaces that one
        return None
    for cls in order:
        if cls not in base.__mro__ and _is_no_wrapper(cls):
            code = {name: member for name, member in vars(cls).items() if _is_code(member)}
            has_a_moving_argument = any(isinstance(member, property) for member in code.values())
            if has_a_moving_argument or (code.keys() & theirs) - {"__init__", "__dict__", "__weakref__"}:
                return None
    return base.__name__


def _path_of(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


def _is_no_wrapper(cls: type) -> bool:
    is_ours = cls.__module__.startswith("airflow_deferral_provider.")
    return not is_ours and "_deferring_subclass_of" not in vars(cls)


def _is_code(member: Any) -> bool:
    return callable(member) or hasattr(type(member), "__get__")


def _is_patched(base: type) -> bool:
    poke = vars(base).get("poke")
    return not (inspect.isfunction(poke) and inspect.unwrap(poke).__module__ == base.__module__)


def defers_only_by_default(sensor: Any) -> bool:
    """Whether ``[operators] default_deferrable``, and not its author, has chosen its own trigger."""
    return (
        given_argument(sensor, "deferrable") is None
        and not getattr(sensor, "start_from_trigger", False)
        and sdk.conf.getboolean("operators", "default_deferrable", fallback=False)
    )


def scratch_attributes(sensor: Any) -> set[str]:
    may_have_some = any(each.__name__ in _SCRATCH for each in type(sensor).__mro__)
    return _SCRATCH.get(name_of(sensor) or "", set()) if may_have_some else set()


def note_an_earlier_poke(sensor: Any) -> None:
    """In poke mode, only the first one checks that the other DAG exists."""
    if name_of(sensor) == "ExternalTaskSensor":
        sensor._has_checked_existence = True


def take_as_found(sensor: Any) -> None:
    """Airflow 2's ``FileSensor`` pokes once more after its wait, and would miss a file that has gone."""
    vars(sensor)["poke"] = lambda context: True


def awaited_dates(sensor: Any, context: Any) -> list[datetime]:
    return list(sensor._get_dttm_filter(context))


def s3_keys(sensor: Any) -> set[tuple[str, str]]:
    from airflow.providers.amazon.aws.hooks.s3 import S3Hook

    keys = [sensor.bucket_key] if isinstance(sensor.bucket_key, str) else sensor.bucket_key
    return {S3Hook.get_s3_bucket_key(sensor.bucket_name, key, "bucket_name", "bucket_key") for key in keys}


def has_own_s3_hook(sensor: Any) -> bool:
    """The sensor's own is made when it is first used."""
    from airflow.providers.amazon.aws.hooks.s3 import S3Hook

    hook = vars(sensor).get("hook")
    return hook is not None and (type(hook) is not S3Hook or hook.aws_conn_id != sensor.aws_conn_id)


def own_selector(sensor: Any) -> Any:
    """None if the ``SqlSensor`` goes by the first cell."""
    selector = getattr(sensor, "selector", None)
    return None if repr(selector) == repr(itemgetter(0)) else selector


def target_time(sensor: Any) -> datetime:
    return sensor._moment if hasattr(type(sensor), "_moment") else sdk.parse(sensor.target_time)


def time_of_day(sensor: Any, context: Any) -> datetime:
    if hasattr(sensor, "target_datetime"):
        return sensor.target_datetime  # type: ignore[no-any-return]
    # Older ones compare the time of day at each poke.
    here = datetime.fromtimestamp(context["ti"].start_date.timestamp(), UTC).astimezone(sensor.dag.timezone)
    return datetime.combine(here, sensor.target_time, here.tzinfo).replace(fold=here.fold)


def end_of_delta(sensor: Any, context: Any) -> datetime:
    has_a_base = hasattr(sensor, "_derive_base_time")
    base: datetime = sensor._derive_base_time(context) if has_a_base else context["data_interval_end"]
    delta: timedelta = sensor._resolve_delta() if hasattr(sensor, "_resolve_delta") else sensor.delta
    return base + delta
