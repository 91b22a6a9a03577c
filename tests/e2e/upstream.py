"""Lets sensors in this process read a real metadata database: on Airflow 3, through its real API."""

import json
import threading
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

from dev.harness.airflow import AIRFLOW_3, Airflow

DAGS = Path(__file__).with_name("upstream_dags")
NOON = datetime(2026, 2, 14, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)
#: The logical dates of the runs that exist, by run id.
RUNS = {f"run{n}": NOON + n * HOUR for n in range(3)}


class Ingest:
    def __init__(self, db):
        self.db = db
        #: Every request to the supervisor or, on Airflow 2, query.
        self.calls = []

    def reset(self):
        self.db.query("DELETE FROM task_instance")
        self.db.query("INSERT INTO task_instance SELECT * FROM first_instances")
        self.db.query("UPDATE dag_run SET state = 'running', start_date = now()")

    def set_run(self, state, run_id="run0"):
        self.db.query("UPDATE dag_run SET state = %s WHERE run_id = %s", [state, run_id])

    def set(self, states, run_id="run0"):
        """A list of states stands for the instances of a mapped task, and an empty one for no such task."""
        for task_id, state in states.items():
            where = "WHERE run_id = %s AND task_id = %s"
            rows = enumerate(state) if isinstance(state, list) else [(-1, state)]
            changes = [
                json.dumps({"id": str(uuid.uuid4()), "map_index": n, "state": each}) for n, each in rows
            ]
            # One statement, so that no reader sees the task missing.
            self.db.query(
                f"""WITH gone AS (DELETE FROM task_instance {where} RETURNING 1)
                INSERT INTO task_instance SELECT (jsonb_populate_record(t, change)).*
                FROM (SELECT (f::text)::task_instance FROM first_instances f {where}) one(t),
                    unnest(%s::jsonb[]) change, (SELECT count(*) FROM gone) after_deleting""",
                [run_id, task_id, run_id, task_id, changes],
            )


@contextmanager
def ingest_in(postgres):
    with Airflow(postgres, [DAGS]) as airflow:
        option = "--logical-date" if AIRFLOW_3 else "--exec-date"
        triggers = [
            ["dags", "trigger", "ingest", "-r", run, option, at.isoformat()] for run, at in RUNS.items()
        ]
        airflow.cli(["dags", "reserialize"], *triggers)
        airflow.db.query("CREATE TABLE first_instances AS SELECT * FROM task_instance")
        ingest = Ingest(airflow.db)
        with _database(airflow.env["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"]), _reading(ingest.calls):
            yield ingest


@contextmanager
def _database(url):
    from airflow import settings

    def reconfigure():
        settings.dispose_orm()
        settings.configure_vars()
        settings.configure_orm()

    try:
        with mock.patch.dict("os.environ", AIRFLOW__DATABASE__SQL_ALCHEMY_CONN=url):
            reconfigure()
            yield
    finally:
        reconfigure()


@contextmanager
def _reading(calls):
    if not AIRFLOW_3:
        from airflow import settings
        from sqlalchemy import event

        event.listen(settings.engine, "before_cursor_execute", lambda *args: calls.append(args[2]))
        yield
        return

    import psutil
    import structlog
    from airflow.sdk.execution_time import supervisor, task_runner

    kind, lock, log = supervisor.InProcessTestSupervisor, threading.Lock(), structlog.get_logger()
    server = kind(
        id=uuid.uuid4(), pid=0, process=psutil.Process(), process_log=log, client=kind._api_client()
    )
    server.comms = supervisor.InProcessSupervisorComms(supervisor=server)

    class Comms:
        def send(self, msg):
            with lock:
                calls.append(msg)
                server._handle_request(msg, log, 0)
                return server.comms._get_response()

    with mock.patch.object(task_runner, "SUPERVISOR_COMMS", Comms(), create=True):
        yield
