"""Fills a metadata database with deferred waits, far faster than workers could. For Airflow 3.1 to 3.3."""

import json
import time

from airflow_deferral_provider._contract import status
from airflow_deferral_provider._status.store import STATUS_KEY

from .airflow import Airflow

NO_ARGUMENTS = '{"__var": {}, "__type": "dict"}'
# Copies of one task instance, each with a trigger and a status. A wait's number is its map index.
# Foreign keys are not checked: with the statistics of an empty table, each check would read the whole table.
FILL = """
SET LOCAL session_replication_role = replica;
WITH triggers AS (
    INSERT INTO trigger (classpath, kwargs, created_date)
    SELECT 'airflow_deferral_provider.triggers.S3KeyTrigger', %(arguments)s, now() - interval '1 min'
    FROM generate_series(1, %(count)s)
    RETURNING id
), copies AS (
    INSERT INTO task_instance
    SELECT copy.*
    FROM (SELECT * FROM task_instance WHERE dag_id = %(dag_id)s ORDER BY task_id LIMIT 1) original,
        (SELECT id, row_number() OVER () - 1 AS number FROM triggers) made,
        jsonb_populate_record(NULL::task_instance, to_jsonb(original) || jsonb_build_object(
            'id', gen_random_uuid(), 'map_index', made.number, 'trigger_id', made.id, 'try_number', 1,
            'state', 'deferred', 'operator', 'S3KeySensor', 'custom_operator_name', 'S3KeySensor',
            'updated_at', now() - interval '1 min', 'next_method', 'execute_complete'
        )) copy
    RETURNING dag_id, run_id, task_id, map_index
)
INSERT INTO xcom (dag_run_id, dag_id, run_id, task_id, map_index, key, timestamp, value)
SELECT dag_run.id, dag_id, run_id, task_id, map_index, %(key)s, now() - interval '1 min',
    %(statuses)s::jsonb -> (map_index %% 1000)
FROM copies JOIN dag_run USING (dag_id, run_id)
"""


def fill(airflow: Airflow, dag_id: str, count: int) -> None:
    """The DAG needs a run. The waits are for 1,000 different things, and one in a hundred is late."""
    statuses = json.dumps([json.dumps(status.dump(_status(dag_id, n, time.time()))) for n in range(1000)])
    airflow.db.query(
        FILL,
        {
            "count": count,
            "dag_id": dag_id,
            "key": STATUS_KEY,
            "statuses": statuses,
            "arguments": NO_ARGUMENTS,
        },
    )
    airflow.db.query("ANALYZE")


def _status(dag_id: str, number: int, now: float) -> status.Status:
    started_at = now - 600 - 17 * number
    return status.Status(
        id="first",
        try_number=1,
        awaited=f"s3://lake/{dag_id}/table_{number:03}/*.parquet (at least 3 matches)",
        mode="deferred",
        started_at=started_at,
        deadline=started_at + 6 * 3600,
        late_at=started_at + 300 if number % 100 == 7 else None,
        answer="only 2 of 3 matches" if number % 3 else "no match",
        answered_at=started_at + 60,
    )
