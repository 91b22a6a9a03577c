"""Fill a metadata database with deferred tasks, far faster than workers could defer them.

Usage: python -m dev.benchmark.deferring SIDE SCENARIO RUN WAITS [CONNECTION]
"""

import json
import sys

from airflow.models.connection import Connection
from airflow.models.trigger import Trigger
from airflow.utils.session import create_session
from sqlalchemy import text

from .triggers import build

# Copies of the run's one task instance. A wait's index is its map index.
COPY_TASK = """
INSERT INTO task_instance
SELECT copy.* FROM task_instance original, trigger, jsonb_populate_record(original, jsonb_build_object(
    'id', gen_random_uuid(), 'map_index', trigger.id - 1, 'trigger_id', trigger.id, 'try_number', 1,
    'state', 'deferred', 'next_method', 'execute_complete', 'next_kwargs', jsonb_build_object()
)) copy
"""


def main(side: str, scenario: str, run: str, waits: str, connection: str = "{}") -> None:
    with create_session() as session:
        if fields := json.loads(connection):
            session.add(
                Connection(scenario.replace("-", "_"), **fields | {"extra": json.dumps(fields["extra"])})
            )
        for index in range(int(waits)):
            row = Trigger(*build(side, scenario, run, index).serialize())
            row.id = index + 1
            session.add(row)
        session.flush()
        session.execute(text(COPY_TASK))
        session.execute(text("ANALYZE"))


if __name__ == "__main__":
    main(*sys.argv[1:])
