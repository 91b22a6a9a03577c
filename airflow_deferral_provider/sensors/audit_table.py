from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider._backends import locations
from airflow_deferral_provider.sensors.base import BaseDeferrableSensor
from airflow_deferral_provider.sources import arguments

if TYPE_CHECKING:
    from airflow_deferral_provider._backends.conditions import AuditTableCondition


class AuditTableSensor(BaseDeferrableSensor):
    """
    Waits for a row in a success state, and returns it as a dict.

    :param conn_id: any connection whose hook is a ``DbApiHook``.
    :param audit_table: ``table`` or ``schema.table``. On PostgreSQL, the case of names counts.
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
    source_class = "airflow_deferral_provider._backends.database.audit_table:AuditTableSource"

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

    def condition(self) -> AuditTableCondition:
        if not isinstance(self.match, Mapping) or not self.match:
            raise arguments.refuse("match", self.match, "must map at least one column to a value")
        rows = locations.audit_rows(
            self.conn_id, self.audit_table, self.match, self.status_column, self.success_states
        )
        none_fail = self.failure_states in (None, (), [])
        failure = [] if none_fail else locations.states("failure_states", self.failure_states)
        if both := [state for state in failure if state in rows["success_states"]]:
            raise arguments.refuse("the overlap of success_states and failure_states", both, "must be empty")
        return {
            **rows,
            "failure_states": failure,
            "order_by": None if self.order_by is None else arguments.text("order_by", self.order_by),
            "notify_channel": locations.channel("notify_channel", self.notify_channel),
        }

    def describe(self) -> str:
        states = " or ".join(map(repr, self.condition()["success_states"]))
        row = f"a row of {self.audit_table} with {self.without_secrets(dict(self.match))} on {self.conn_id}"
        return f"{row} (whose {self.status_column} is {states})"
