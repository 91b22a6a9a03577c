"""What each built-in source is asked. Triggers store these, so a new key must be optional."""

# Not "from __future__ import annotations", under which TypedDict cannot see NotRequired.
from collections.abc import Iterable
from typing import Any, Literal, NotRequired, TypedDict

#: The most runs of another DAG that one condition names.
MAX_RUNS = 1000


class OnConnection(TypedDict):
    """Conditions that agree in these share a client."""

    conn_id: str | None
    options: NotRequired[dict[str, Any]]


class MatchRules(TypedDict):
    """``Matches`` documents these."""

    limit: int
    scan_all: NotRequired[bool]
    min_size: NotRequired[int]
    min_count: NotRequired[int]
    newer_than: NotRequired[float]
    so_far_min_age: NotRequired[float]


class S3Condition(OnConnection, MatchRules):
    #: Pairs of a bucket and a key.
    keys: list[list[str]]
    match: Literal["exact", "wildcard", "regex"]
    forbidden_means_missing: bool
    metadata_keys: list[str] | None


class FileCondition(OnConnection, MatchRules):
    filepath: str
    recursive: bool
    #: Which folder the worker saw.
    view: NotRequired[dict[str, Any]]
    #: For an asset watcher whose cursor is of version 2.
    moved_since: NotRequired[float]


class ObjectStorageCondition(OnConnection, MatchRules):
    host: str
    path: str


class RedisCondition(OnConnection):
    key: str
    read_value: bool


class HttpRequest(OnConnection):
    method: str
    endpoint: str
    headers: dict[Any, str | None]
    request_params: Any
    request_kwargs: Any


class HttpCondition(HttpRequest):
    #: A status matches if it begins with one of these.
    not_yet_codes: list[str]
    outage_codes: list[str]
    success_when: str | None
    failure_when: str | None
    read_body: bool
    #: Up to 0.2.0, only a job's condition had this.
    return_body: bool


class DatabaseCondition(OnConnection):
    notify_channel: NotRequired[str | None]


class SqlCondition(DatabaseCondition):
    sql: str
    parameters: Any
    fail_on_empty: bool
    #: Any row will do, for a worker to judge. Otherwise its first cell must be true.
    any_row: bool
    #: Another query decides, so not even a worker's may write.
    read_only: NotRequired[bool]


class AuditRows(DatabaseCondition):
    #: Its schema, if any, and its name.
    table: list[str]
    match: dict[str, Any]
    status_column: str
    success_states: list[Any]


class AuditTableCondition(AuditRows):
    failure_states: list[Any]
    order_by: str | None


class NewRowsCondition(AuditRows, MatchRules):
    time_column: str
    #: At a watcher's first check, only the rows of the table's latest span of time are needed.
    span: float | None


class ExternalTaskCondition(TypedDict):
    dag_id: str
    dates: list[str]
    task_ids: list[str]
    group_id: str | None
    #: States. That of a task which has not started is None.
    allowed: list[Any]
    skipped: list[Any]
    failed: list[Any]
    check_existence: bool
    #: The date that an ``execution_delta`` would count from.
    relative_to: str | None
    #: The official sensor decides, and it goes by how many instances are in each list of states.
    by_counts: NotRequired[bool]
    #: A worker's "not yet" is to say what has reached an allowed state.
    so_far: NotRequired[bool]


def state_names(states: Iterable[Any]) -> list[Any]:
    """For those lists. Airflow's enums are not plain JSON."""
    return [getattr(state, "value", state) for state in states]


class ClockCondition(TypedDict):
    #: In ISO 8601.
    moment: str
