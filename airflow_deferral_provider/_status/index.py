"""
Holds the waits in an SQLite database in memory, to count, search, sort and group them.

There, a wait takes a third of the memory of Python's objects, and a query keeps no other thread from running.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from airflow_deferral_provider._airflow.waiting_tasks import Key, RunKey
from airflow_deferral_provider._contract.troubles import UNCLAIMED_AFTER
from airflow_deferral_provider._status.wait import Wait

#: What can be said of a wait. A row of ``Reader.roots`` is joined to it as ``roots``.
FLAGS = {
    "waiting": "1",
    "late": "late_at <= :now",
    "outage": "outage_since NOT NULL",
    "poked_by_workers": "cause NOT NULL",
    "unwatched": f"""state = 'deferred' AND cause IS NULL AND ifnull(triggerer_id, 0) NOT IN live
        AND (NOT :has_triggerers OR deferred_at <= :now - {UNCLAIMED_AFTER})""",
    "circular": "roots.is_circle",
    "holding_slots": "mode = 'poke'",
    "blocked": "roots.subject NOT NULL",
    "can_be_woken": "is_ours AND state = 'deferred'",
}
#: The flags that call for attention, the most urgent first.
ALARMS = ("circular", "late", "outage", "poked_by_workers", "unwatched")

_NEVER = 1e12
_DEADLINE = f"ifnull(deadline, {_NEVER} + ifnull(since, {_NEVER}))"
_RANK = " ".join(f"WHEN {FLAGS[flag]} THEN {rank}" for rank, flag in enumerate(ALARMS))
ORDERS = {
    "urgency": f"CASE {_RANK} ELSE {len(ALARMS)} END * {10 * _NEVER} + {_DEADLINE}",
    "deadline": _DEADLINE,
    "oldest": f"ifnull(since, {_NEVER})",
    "newest": "-ifnull(since, 0)",
    "dag": "dag_id || ' ' || task_id",
}

_COLUMNS = ", ".join(f'waits."{name}"' for name in Wait._fields)
_SCHEMA = f"""
PRAGMA temp_store = MEMORY;
CREATE TABLE waits (
    {", ".join(f'"{name}"' for name in Wait._fields)}, PRIMARY KEY (dag_id, run_id, task_id, map_index)
) WITHOUT ROWID;
CREATE TABLE live (id PRIMARY KEY);
CREATE TABLE dags (dag_id PRIMARY KEY, dag_name, has_details) WITHOUT ROWID;
CREATE TABLE roots (upstream PRIMARY KEY, subject, root_name, is_circle) WITHOUT ROWID;
"""
# Every query goes through this, so that no search, group or count gives away what the reader may not see.
_SEEN = """
FROM dags CROSS JOIN waits USING (dag_id) LEFT JOIN roots ON has_details AND roots.upstream = waits.upstream
WHERE mode NOT NULL AND dag_id = ifnull(:dag_id, dag_id)
"""
_SUBJECT = """coalesce(
    roots.subject, CASE WHEN has_details AND is_specific THEN awaited END,
    dag_id || '.' || task_id || ' of ' || run_id
)"""
_TEXT = """printf(
    '%s.%s%s %s %s %s %s %s %s %s',
    dag_id, task_id, CASE WHEN map_index >= 0 THEN printf(' [%d]', map_index) END,
    dag_name, display_name, map_label, run_id, operator, "trigger",
    CASE WHEN has_details
    THEN printf('%s %s %s %s %s %s %s', awaited, answer, error, cause, stays, subject, root_name) END
)"""
_FLAGS = ", ".join(f"ifnull({holds}, 0)" for holds in FLAGS.values())
_COUNTS = ", ".join(f"count(CASE WHEN {holds} THEN 1 END)" for holds in FLAGS.values())


class Query(NamedTuple):
    dag_id: str | None = None
    search: str = ""
    #: A key of ``FLAGS``, and one of ``ORDERS``.
    show: str = "waiting"
    sort: str = "urgency"
    subject: str | None = None
    offset: int = 0
    #: -1 for all.
    limit: int = -1


class Reader(NamedTuple):
    """What one reader sees at one time."""

    now: float
    live_triggerers: Collection[int | None]
    #: Each DAG that may be seen, its displayed name, and whether its XComs may be seen too.
    dags: Iterable[tuple[str, str | None, bool]]
    #: Each ``upstream`` that leads anywhere, the subject and name of its root, and whether that is a circle.
    roots: Iterable[tuple[str, str, str, bool]]


class Flagged(NamedTuple):
    wait: Wait
    flags: frozenset[str]


class Group(NamedTuple):
    subject: str
    dags: int
    counts: dict[str, int]
    first: Flagged


class Index:
    """Only one thread may use it at a time."""

    def __init__(self) -> None:
        self._db = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
        self._db.executescript(_SCHEMA)
        self._reader: dict[str, Any] = {}

    def put(self, waits: Iterable[Wait]) -> None:
        self._fill("waits", waits, len(Wait._fields))

    def remove(self, keys: Iterable[Key]) -> None:
        self._db.executemany("DELETE FROM waits WHERE (dag_id, task_id, run_id, map_index) = (?,?,?,?)", keys)

    def remove_runs(self, runs: Iterable[RunKey]) -> None:
        self._db.executemany("DELETE FROM waits WHERE dag_id = ? AND run_id = ?", runs)

    def census(self) -> dict[RunKey, tuple[int, int]]:
        """As ``waiting_tasks.census``."""
        rows = self._db.execute("SELECT dag_id, run_id, count(), sum(triggerer_id) FROM waits GROUP BY 1, 2")
        return {(dag_id, run_id): (count, ids or 0) for dag_id, run_id, count, ids in rows}

    def upstreams(self) -> list[str]:
        return [row[0] for row in self._db.execute("SELECT DISTINCT upstream FROM waits WHERE upstream > ''")]

    def unlike_waits(self, run: RunKey) -> list[Wait]:
        """Of the instances of each task, one for each state and upstream."""
        query = f"""SELECT {_COLUMNS}, min(map_index) FROM waits
            WHERE dag_id = ? AND run_id = ? AND mode NOT NULL GROUP BY task_id, state, upstream"""
        return [Wait._make(row[:-1]) for row in self._db.execute(query, run)]

    def read_as(self, reader: Reader) -> None:
        """For the methods below."""
        self._reader = {"now": reader.now, "has_triggerers": bool(reader.live_triggerers)}
        self._db.executescript("DELETE FROM live; DELETE FROM dags; DELETE FROM roots")
        self._fill("live", ([each] for each in reader.live_triggerers), 1)
        self._fill("dags", reader.dags, 3)
        self._fill("roots", reader.roots, 4)

    def counts(self, query: Query) -> dict[str, int]:
        return dict(zip(FLAGS, self._select(_COUNTS, query).fetchone(), strict=True))

    def waits(self, query: Query) -> list[Flagged]:
        """Ties go by DAG, task and run, so that a page keeps its rows from one request to the next."""
        order = f"ORDER BY {ORDERS[query.sort]}, dag_id, task_id, run_id, map_index"
        rows = self._select(f"{_COLUMNS}, {_FLAGS}", query, f"{order} LIMIT :limit OFFSET :offset")
        return list(map(_flagged, rows))

    def one(self, key: Key) -> Flagged:
        is_it = "AND (dag_id, task_id, run_id, map_index) = (:dag_id, :task_id, :run_id, :map_index)"
        ids = dict(zip(Wait._fields, key, strict=False))
        return _flagged(self._select(f"{_COLUMNS}, {_FLAGS}", Query(), is_it, ids).fetchone())

    def groups(self, query: Query) -> tuple[int, list[Group]]:
        """How many there are, and a page of them, in the order of each one's first wait."""
        # Beside min(), SQLite takes the bare columns from the row that has the minimum.
        first = f"min({ORDERS[query.sort]}), dag_id, task_id, run_id, map_index"
        columns = f"{_SUBJECT}, {first}, count(DISTINCT dag_id), {_COUNTS}"
        rows = self._select(columns, query, "GROUP BY 1 ORDER BY 2, 1 LIMIT :limit OFFSET :offset").fetchall()
        groups = [
            Group(row[0], row[6], dict(zip(FLAGS, row[7:], strict=True)), self.one(row[2:6])) for row in rows
        ]
        return self._select(f"count(DISTINCT {_SUBJECT})", query).fetchone()[0], groups

    def _select(
        self, columns: str, query: Query, rest: str = "", more: Mapping[str, Any] | None = None
    ) -> sqlite3.Cursor:
        conditions = [FLAGS[query.show]]
        if query.subject is not None:
            conditions.append(f"{_SUBJECT} = :subject")
        if words := query.search.casefold().split():  # SQLite knows upper case only in ASCII
            self._db.create_function("has_words", 1, lambda text: all(map(text.casefold().count, words)))
            conditions.append(f"has_words({_TEXT})")
        sql = f"SELECT {columns} {_SEEN} AND {' AND '.join(conditions)} {rest}"
        return self._db.execute(sql, {**self._reader, **query._asdict(), **(more or {})})

    def _fill(self, table: str, rows: Iterable[Any], width: int) -> None:
        with self._db:
            self._db.execute("BEGIN")
            self._db.executemany(f"INSERT OR REPLACE INTO {table} VALUES ({','.join('?' * width)})", rows)


def _flagged(row: tuple[Any, ...]) -> Flagged:
    fields, flags = row[: len(Wait._fields)], row[len(Wait._fields) :]
    return Flagged(Wait._make(fields), frozenset(name for name, on in zip(FLAGS, flags, strict=True) if on))
