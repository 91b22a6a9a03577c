from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow_deferral_provider._airflow.masker import masked
from airflow_deferral_provider._airflow.sdk import BaseHook, PokeReturnValue
from airflow_deferral_provider._backends import descriptions, locations
from airflow_deferral_provider._backends.rows import first_cell
from airflow_deferral_provider.sensors.base import BaseDeferrableSensor
from airflow_deferral_provider.sources import LastingFault, arguments, encode

if TYPE_CHECKING:
    from airflow_deferral_provider._airflow.sdk import Context
    from airflow_deferral_provider._backends.conditions import SqlCondition
    from airflow_deferral_provider.sources import Answer


class SqlSensor(BaseDeferrableSensor):
    """
    Runs a query until its first cell is true, and returns the selected value.

    :param conn_id: any connection whose hook is a ``DbApiHook``.
    :param sql: the query, or the path of a ``.sql`` file.
    :param parameters: bound to the query, in the hook's own style.
    :param success: given the selected value, says whether the wait is over.
    :param failure: given the selected value, says whether the task should fail.
    :param selector: picks the value from the first row.
    :param fail_on_empty: fail when the query returns no rows.
    :param hook_params: arguments of the hook.
    :param notify_channel: on PostgreSQL, a channel whose notifications make the trigger check at once.
    """

    template_fields: Sequence[str] = ("sql", "hook_params", "parameters", "conn_id", "notify_channel")
    template_ext: Sequence[str] = (".hql", ".sql")
    template_fields_renderers = {"sql": "sql"}  # noqa: RUF012
    ui_color = "#7c7287"
    uncalled_methods = ("_reason_not_to_defer",)
    source_class = "airflow_deferral_provider._backends.database.sql:SqlSource"

    def __init__(
        self,
        *,
        conn_id: str,
        sql: str,
        parameters: Mapping[str, Any] | Sequence[Any] | None = None,
        success: Callable[[Any], Any] | None = None,
        failure: Callable[[Any], Any] | None = None,
        selector: Callable[[Any], Any] = first_cell,
        fail_on_empty: bool = False,
        hook_params: Mapping[str, Any] | None = None,
        notify_channel: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.conn_id = conn_id
        self.sql = sql
        self.parameters = parameters
        self.success = arguments.function("success", success)
        self.failure = arguments.function("failure", failure)
        self.selector = arguments.function("selector", selector) or first_cell
        self.fail_on_empty = fail_on_empty
        self.hook_params = hook_params
        self.notify_channel = notify_channel

    def _get_hook(self) -> Any:
        """The connection's hook. Subclasses of the official sensor override this."""
        return BaseHook.get_connection(self.conn_id).get_hook(hook_params=self.hook_params)

    def own_hook(self) -> Any:
        return self._get_hook() if self.is_replaced("_get_hook", SqlSensor) else None

    def condition(self) -> SqlCondition:
        needs_none = not self.conn_id and self.is_replaced("_get_hook", SqlSensor)
        return {
            "conn_id": None if needs_none else arguments.text("conn_id", self.conn_id),
            "options": {"hook_params": encode(self.hook_params)} if self.hook_params else {},
            "sql": arguments.text("sql", self.sql),
            "parameters": encode(self.parameters),
            "fail_on_empty": bool(self.fail_on_empty),
            "any_row": self.answer_judge() is not None,
            "notify_channel": locations.channel("notify_channel", self.notify_channel),
        }

    def describe(self) -> str:
        sql, parameters = self.without_secrets(self.sql), self.without_secrets(self.parameters)
        query = descriptions.query(sql, parameters, self.conn_id)
        return f"{query} ({descriptions.BY_A_CALLABLE})" if self.answer_judge() else query

    def answer_judge(self) -> Callable[[Answer, Context], Any] | None:
        return self._judge_row if self.success or self.failure or self.selector is not first_cell else None

    def _judge_row(self, answer: Answer, context: Context) -> Any:
        value = self.selector(answer.details)
        result = answer.found(value).value  # as plain JSON
        if self.failure and self.failure(value):
            raise LastingFault(f"the failure criterion is met by {masked(result)!r:.200}")
        verdict = self.success(value) if self.success else value
        if isinstance(verdict, PokeReturnValue):
            return verdict
        return PokeReturnValue(is_done=bool(verdict), xcom_value=result)
