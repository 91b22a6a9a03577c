"""What a database needs that its hook does not say: most hooks claim ``%s`` and double quotes regardless."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple


class Dialect(NamedTuple):
    #: With ``p{}`` in it, parameters are bound by name. Empty where the hook knows.
    placeholder: str = ""
    quotes: str = ""
    #: A quotation mark in a name is escaped with a backslash, and not doubled.
    backslashes: bool = False
    #: The driver writes a date into the statement bare, so it must be given as text.
    dates_as_text: bool = False
    #: The driver writes a decimal as text, which the server would round, and a float as a plain number.
    decimals_as_floats: bool = False
    #: Names for the driver's codes of those types to which the server would round a text to fit.
    type_names: Mapping[int, str] = {}
    #: Where the connection's own hook is no ``DbApiHook``.
    hook_path: str | None = None
    #: For the statements that this package writes.
    hook_params: Mapping[str, Any] = {}

    def completed_by(self, hook: Any) -> Dialect:
        return self._replace(
            placeholder=self.placeholder or hook.placeholder,
            quotes=self.quotes or getattr(hook, "escape_word_format", '"{}"'),
        )

    def type_name(self, code: Any) -> str:
        name = self.type_names.get(code) if isinstance(code, int) else getattr(code, "name", code)
        return name if isinstance(name, str) else ""

    def quote(self, name: str) -> str:
        mark = self.quotes[-1]
        if self.backslashes:
            return self.quotes.format(name.replace("\\", "\\\\").replace(mark, f"\\{mark}"))
        return self.quotes.format(name.replace(mark, mark * 2))


_BIGQUERY = Dialect("%(p{})s", "`{}`", True, dates_as_text=True, hook_params={"use_legacy_sql": False})
_BY_CONNECTION_TYPE = {
    "athena": Dialect("%(p{})s"),
    "databricks": Dialect(
        ":p{}", "`{}`", hook_path="airflow.providers.databricks.hooks.databricks_sql:DatabricksSqlHook"
    ),
    "gcpbigquery": _BIGQUERY,
    "google_cloud_platform": _BIGQUERY._replace(
        hook_path="airflow.providers.google.cloud.hooks.bigquery:BigQueryHook"
    ),
    "mssql": Dialect(type_names={5: "decimal"}),
    "oracle": Dialect(":p{}"),
    "snowflake": Dialect(decimals_as_floats=True, type_names={0: "number"}),
}


def dialect_of(connection: Any) -> Dialect:
    return _BY_CONNECTION_TYPE.get(getattr(connection, "conn_type", ""), Dialect())
