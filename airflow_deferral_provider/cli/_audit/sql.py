"""``costly-sql``, and the reading of a sensor's query."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from airflow_deferral_provider.cli._audit.findings import Finding
from airflow_deferral_provider.cli._audit.tasks import Task

_BLANK = "filled_in_later"
_PLACEHOLDER = re.compile(r"\{\{.*?\}\}|%\(\w+\)s|%s\b", re.DOTALL)
_DIALECTS = ("postgres", "mysql", "bigquery", "snowflake", "tsql")


def check(task: Task) -> Iterator[Finding]:
    sql = getattr(task.operator, "sql", None)
    if isinstance(sql, str) and (table := _unfiltered_table(sql)):
        yield Finding(
            "costly-sql",
            task,
            f"Its query has no filter, so each poke may read all of {table}.",
            "Add a WHERE on the run's partition or an indexed column, or use SELECT 1 ... LIMIT 1.",
        )


def compares_with_today(sql: str) -> bool:
    """``day = CURRENT_DATE`` picks a partition. ``at > now() - ...`` asks for freshness, and is fine."""
    from sqlglot import exp

    query = _parse(sql) if re.search(r"current_|now|curdate|getdate", sql, re.IGNORECASE) else None
    filters = query.find_all(exp.Where) if query else ()
    return any(
        equal.find(exp.CurrentDate, exp.CurrentTimestamp)
        for each in filters
        for equal in each.find_all(exp.EQ)
    )


@cache
def _parse(sql: str) -> Any:
    """None if it is no query, or if a template decides its shape."""
    import sqlglot

    if "{%" in sql:
        return None
    for dialect in _DIALECTS:
        try:
            query = sqlglot.parse_one(_PLACEHOLDER.sub(_BLANK, sql), read=dialect)
        except (sqlglot.errors.SqlglotError, RecursionError):
            continue
        return query if isinstance(query, sqlglot.exp.Query) else None
    return None


def _unfiltered_table(sql: str) -> str | None:
    from sqlglot import exp

    # Most queries have a filter, and parsing them all would be most of the audit's own time.
    if re.search(r"\bwhere\b", re.sub(r"--.*|/\*[\s\S]*?\*/", "", sql), re.IGNORECASE):
        return None
    query = _parse(sql)
    if query is None or query.find(exp.Partition) or any(j.args.get("on") for j in query.find_all(exp.Join)):
        return None
    named = {cte.alias for cte in query.find_all(exp.CTE)} | {"", "dual", "DUAL"}
    for table in query.find_all(exp.Table):
        # A template may name one day's table, or stand where the filter goes.
        if table.name not in named and _BLANK not in table.name + table.alias and not _stops_early(table):
            return str(table.name)
    return None


def _stops_early(table: Any) -> bool:
    from sqlglot import exp

    select = table.parent_select
    while select:
        if any(each.find(exp.AggFunc) for each in select.expressions) or select.args.get("group"):
            return False
        if select.args.get("limit") or isinstance(select.parent, exp.Exists):
            return True
        select = select.parent_select
    return False
