"""What a helper process makes a task's context from, for tests and benchmarks that have no worker."""

import uuid
from datetime import datetime
from typing import Any


def as_a_worker_takes_it_down(dag_id: str, task_id: str, logical_date: datetime) -> dict[str, Any]:
    """On Airflow 3.3."""
    day, ids = logical_date.isoformat(), {"dag_id": dag_id, "run_id": "run"}
    times = dict.fromkeys(("logical_date", "data_interval_start", "data_interval_end", "run_after"), day)
    run = {**ids, **times, "start_date": day, "end_date": None, "partition_key": None, "run_type": "manual"}
    ti = {**ids, "task_id": task_id, "try_number": 1, "id": str(uuid.uuid4())}
    return {
        "ti": ti | {"dag_version_id": str(uuid.uuid4())},
        "run": {"dag_run": run | {"state": "running", "consumed_asset_events": []}, "max_tries": 0},
        "start_date": day,
    }


#: What a worker passes on to a helper for a sensor that has no arguments.
PASSED_ON = {"started_at": 0, "deadline": 2**40, "arguments": {}, "awaited": "", "effect_key": "k" * 43 + "="}
