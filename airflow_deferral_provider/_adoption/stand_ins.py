"""
For an official sensor, the source of ours that can watch in its place, and with what condition.

A source must find something whenever the sensor's poke would end the wait. It may find more than that.

A helper pokes instead in these cases:

- An argument holds a secret or a value that is not JSON, or in reschedule mode a template reads a Variable, a
  connection or the time.
- The source meets a fault that the poke does not, or a callable has turned down three changes in quick
  succession.
- A function below finds arguments that its source cannot stand for.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from datetime import datetime
from typing import Any

from airflow_deferral_provider._airflow import official
from airflow_deferral_provider._backends import conditions, descriptions, locations
from airflow_deferral_provider._backends.database.traits import traits_of
from airflow_deferral_provider._backends.http_request import http_request
from airflow_deferral_provider._checks.secrets import can_store, without_secrets
from airflow_deferral_provider._contract.status import upstream_of
from airflow_deferral_provider._traces.purity import is_pure
from airflow_deferral_provider._worker.check import StandIn
from airflow_deferral_provider.sources import LastingFault, arguments, encode

_SOURCES = "airflow_deferral_provider._backends"
#: What an object's fingerprint covers.
_IN_A_LISTING = {"Key", "Size", "ETag", "LastModified", "ContentLength"}
_NO_PLAIN_PATH = r"[*?\[]|/\.{0,2}/"


def stand_in_for(sensor: Any, context: Any) -> StandIn | None:
    """None if the sensor's class has none. Raises a ``LastingFault`` if its arguments have none."""
    if (name := official.name_of(sensor)) is None:
        return None
    read_arguments = _BY_CLASS[name]
    try:
        stand_in = read_arguments(sensor, context)
    except LastingFault:
        raise
    except Exception as error:  # if that is a mistake, the sensor's own poke will say so
        raise LastingFault(f"reading its arguments raised {type(error).__name__}") from None
    if unstorable := [name for name, value in stand_in.condition.items() if not can_store(name, value)]:
        raise LastingFault(f"{unstorable[0]!r} holds a secret or a value that is not JSON")
    return stand_in


def _s3(sensor: Any, context: Any) -> StandIn:
    match: Any = "wildcard" if sensor.wildcard_match else "regex" if sensor.use_regex else "exact"
    check_fn = None if match == "regex" else sensor.check_fn
    if not isinstance(sensor.bucket_key, Collection) or official.has_own_s3_hook(sensor):
        raise LastingFault("it has keys or a hook of an unusual kind")
    keys = locations.s3_keys(sensor.bucket_key, sensor.bucket_name, match)
    if set(map(tuple, keys)) != official.s3_keys(sensor):
        raise LastingFault("the official sensor reads that URL in a way of its own")
    if check_fn and len(keys) > 1:
        raise LastingFault("check_fn may end the wait before the later keys are there")
    options = (getattr(sensor, name, None) for name in ("region_name", "verify", "botocore_config"))
    condition: conditions.S3Condition = {
        "conn_id": sensor.aws_conn_id or None,
        "options": locations.s3_options(*options),
        "keys": keys,
        "match": match,
        "forbidden_means_missing": False,
        "metadata_keys": None,
        "limit": 1,
        "scan_all": bool(check_fn),
    }
    return StandIn(
        f"{_SOURCES}.s3:S3Source",
        dict(condition),
        _judged(descriptions.s3_keys(keys), check_fn),
        optional_conn_id=sensor.aws_conn_id,
        judge_is_pure=not check_fn or (is_pure(check_fn) and set(sensor.metadata_keys) <= _IN_A_LISTING),
    )


def _sql(sensor: Any, context: Any) -> StandIn:
    sql, conn_id = arguments.text("sql", sensor.sql), arguments.text("conn_id", sensor.conn_id)
    if traits_of(sql).changes_session:
        raise LastingFault("its statement is more than one plain query")
    functions = sensor.success, sensor.failure, official.own_selector(sensor)
    is_judged = any(each is not None for each in functions)
    condition: conditions.SqlCondition = {
        "conn_id": conn_id,
        "options": {"hook_params": encode(sensor.hook_params)} if sensor.hook_params else {},
        "sql": sql,
        "parameters": encode(sensor.parameters),
        "fail_on_empty": bool(sensor.fail_on_empty),
        "any_row": is_judged,
        "read_only": True,
    }
    query = descriptions.query(without_secrets(sql), without_secrets(sensor.parameters), conn_id)
    source = f"{_SOURCES}.database.sql:SqlSource"
    return StandIn(source, dict(condition), _judged(query, is_judged), judge_is_pure=is_pure(functions))


def _http(sensor: Any, context: Any) -> StandIn:
    method, endpoint, parameters = sensor.method, str(sensor.endpoint or ""), sensor.request_params
    if method not in ("GET", "HEAD"):
        raise arguments.refuse("method", method, "must be GET or HEAD")
    condition: conditions.HttpCondition = {
        **http_request(sensor, method, endpoint, parameters, getattr(sensor, "request_kwargs", None)),
        "not_yet_codes": list(map(str, sensor.response_error_codes_allowlist)),
        "outage_codes": [],
        "success_when": None,
        "failure_when": None,
        "read_body": bool(sensor.response_check),
        "return_body": False,
    }
    request = descriptions.request(method, endpoint, without_secrets(parameters), sensor.http_conn_id)
    return StandIn(
        f"{_SOURCES}.http:HttpSource",
        dict(condition),
        _judged(request, sensor.response_check),
        judge_is_pure=is_pure(sensor.response_check),
    )


def _redis(sensor: Any, context: Any) -> StandIn:
    key, conn_id = arguments.text("key", sensor.key), arguments.text("redis_conn_id", sensor.redis_conn_id)
    condition: conditions.RedisCondition = {"conn_id": conn_id, "key": key, "read_value": False}
    awaited = descriptions.redis_key(key, conn_id)
    return StandIn(f"{_SOURCES}.redis:RedisSource", dict(condition), awaited, may_come_and_go=True)


def _file(sensor: Any, context: Any) -> StandIn:
    path = "" if sensor.filepath == "" else arguments.text("filepath", sensor.filepath)
    condition: conditions.FileCondition = {
        "conn_id": arguments.text("fs_conn_id", sensor.fs_conn_id),
        "filepath": path,
        "recursive": bool(sensor.recursive),
        "view": {},
        "limit": 1,
    }
    awaited = descriptions.file(path, sensor.fs_conn_id)
    return StandIn(f"{_SOURCES}.file:FileSource", dict(condition), awaited, may_come_and_go=True)


def _gcs(sensor: Any, context: Any) -> StandIn:
    if getattr(sensor, "use_glob", False) or sensor.impersonation_chain:
        raise LastingFault("it has use_glob or an impersonation_chain")
    return _stored_object("gs", sensor.google_cloud_conn_id, sensor.bucket, sensor.object)


def _azure(sensor: Any, context: Any) -> StandIn:
    if sensor.check_options:
        raise LastingFault("it has check_options")
    return _stored_object("abfs", sensor.wasb_conn_id, sensor.container_name, sensor.blob_name)


def _stored_object(scheme: str, conn_id: str, bucket: str, name: str) -> StandIn:
    if re.search(_NO_PLAIN_PATH, f"/{bucket}/{name}/"):
        raise LastingFault("a file system would take its object's name for a pattern or a folder")
    condition: conditions.ObjectStorageCondition = {
        "conn_id": arguments.text("its connection", conn_id),
        "options": {"scheme": scheme},
        "host": arguments.text("its bucket", bucket),
        "path": arguments.text("its object", name),
        "limit": 1,
    }
    source = f"{_SOURCES}.object_storage:ObjectStorageSource"
    return StandIn(source, dict(condition), f"{scheme}://{bucket}/{name}")


def _upstream(sensor: Any, context: Any) -> StandIn:
    dates = sorted({arguments.instant("a date", each) for each in official.awaited_dates(sensor, context)})
    if not 0 < len(dates) <= conditions.MAX_RUNS:
        raise LastingFault(f"it waits for {len(dates)} runs")
    group, date = sensor.external_task_group_id, context.get("logical_date")
    condition: conditions.ExternalTaskCondition = {
        "dag_id": arguments.text("external_dag_id", sensor.external_dag_id),
        "dates": [each.isoformat() for each in dates],
        "task_ids": [arguments.text("external_task_id", name) for name in sensor.external_task_ids or ()],
        "group_id": arguments.text("external_task_group_id", group) if group else None,
        "allowed": conditions.state_names(sensor.allowed_states),
        "skipped": conditions.state_names(sensor.skipped_states),
        "failed": conditions.state_names(sensor.failed_states),
        "check_existence": False,
        "relative_to": date.isoformat() if date and not sensor.execution_date_fn else None,
        "by_counts": True,
    }
    return StandIn(
        f"{_SOURCES}.external_task:ExternalTaskSource",
        dict(condition),
        descriptions.upstream(condition),
        condition_may_change=not is_pure(sensor.execution_date_fn),
        upstream=upstream_of(condition),
    )


def _until(moment: datetime) -> StandIn:
    moment = arguments.instant("its time", moment)
    return StandIn(
        f"{_SOURCES}.clock:ClockSource", {"moment": moment.isoformat()}, descriptions.moment(moment)
    )


def _judged(awaited: str, judge: object) -> str:
    return f"{awaited} ({descriptions.BY_A_CALLABLE})" if judge else awaited


_BY_CLASS: dict[str, Callable[[Any, Any], StandIn]] = {
    "S3KeySensor": _s3,
    "SqlSensor": _sql,
    "HttpSensor": _http,
    "RedisKeySensor": _redis,
    "FileSensor": _file,
    "GCSObjectExistenceSensor": _gcs,
    "WasbBlobSensor": _azure,
    "ExternalTaskSensor": _upstream,
    "DateTimeSensor": lambda sensor, _: _until(official.target_time(sensor)),
    "TimeSensor": lambda sensor, context: _until(official.time_of_day(sensor, context)),
    "TimeDeltaSensor": lambda sensor, context: _until(official.end_of_delta(sensor, context)),
}
