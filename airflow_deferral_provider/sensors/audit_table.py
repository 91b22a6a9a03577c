from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from airflow_deferral_provider._json import encode
from airflow_deferral_provider._secrets import masked
from airflow_deferral_provider.sensors import _arguments
from airflow_deferral_provider.sensors.base import BaseDeferrableSensor
from airflow_deferral_provider.sources._audit_table import AuditTableSource


class AuditTableSensor(BaseDeferrableSensor):
    """
    Waits for a row in a success state, and returns it as a dict.

    :param conn_id: any connection whose hook is a ``DbApiHook``.
    :param audit_table: ``table`` or ``schema.table``. Names are quoted, so their case counts.
    :param match: the values that the row's columns must equal.
    :param status_column: the column that holds the state.
    :param success_states: the states that end the wait.
    :param failure_states: the states that fail the task.
    :param order_by: a column; the matching row with its greatest value decides. Without it, a row in a
        success state wins over one in a failure state.
    :param notify_channel: on PostgreSQL, a channel whose notifications make the trigger check at once.
    """

    template_fields: Sequence[str] = (
        "conn_id",
        "audit_table",
        "match",
        "status_column",
        "success_states",
        "failure_states",
        "order_by",
        "notify_channel",
    )
    template_fields_renderers = {"match": "json"}  # noqa: RUF012
    ui_color = "#7c7287"
    source = AuditTableSource
    _trigger_name = "AuditTableTrigger"

    def __init__(
        self,
        *,
        conn_id: str,
        audit_table: str,
        match: Mapping[str, Any],
        status_column: str = "status",
        success_states: Sequence[Any] = ("success",),
        failure_states: Sequence[Any] = (),
        order_by: str | None = None,
        notify_channel: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.conn_id = conn_id
        self.audit_table = audit_table
        self.match = match
        self.status_column = status_column
        self.success_states = success_states
        self.failure_states = failure_states
        self.order_by = order_by
        self.notify_channel = notify_channel

    def condition(self) -> dict[str, Any]:
        if not isinstance(self.match, Mapping) or not self.match:
            raise _arguments.refuse("match", self.match, "must map at least one column to a value")
        table = _arguments.text("audit_table", self.audit_table).split(".")
        if not all(table):
            raise _arguments.refuse("audit_table", self.audit_table, "must be a table or schema.table")
        success = _states("success_states", self.success_states)
        failure = (
            _states("failure_states", self.failure_states)
            if self.failure_states not in (None, (), [])
            else []
        )
        if both := [state for state in failure if state in success]:
            raise _arguments.refuse("the overlap of success_states and failure_states", both, "must be empty")
        return {
            "conn_id": _arguments.text("conn_id", self.conn_id),
            "table": table,
            "match": {
                _arguments.text("a column of match", column): _scalar(f"match[{column!r}]", value)
                for column, value in self.match.items()
            },
            "status_column": _arguments.text("status_column", self.status_column),
            "success_states": success,
            "failure_states": failure,
            "order_by": None if self.order_by is None else _arguments.text("order_by", self.order_by),
            "notify_channel": _arguments.channel("notify_channel", self.notify_channel),
        }

    def describe(self) -> str:
        return f"a row of {self.audit_table} with {masked(dict(self.match))} on {self.conn_id}"


def _states(name: str, states: Any) -> list[Any]:
    return [_scalar(name, state) for state in _arguments.one_or_many(name, states)]


def _scalar(name: str, value: Any) -> Any:
    if isinstance(value, list | tuple | set | Mapping):
        raise _arguments.refuse(name, value, "must be a single value")
    return encode(_arguments.present(name, value))
