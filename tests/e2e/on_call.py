"""A real Airflow with the waits of fault_dags/on_call.py."""

from datetime import timedelta

from tests.e2e.world import FAULT_DAGS, LOGICAL_DATE

DAG_FILE = FAULT_DAGS / "on_call.py"
WAITS = {
    "ingest": ["raw"],
    "mart": ["wait"],
    "board": ["adopted"],
    "hen": ["hen_waits"],
    "egg": ["egg_waits"],
    "broken": [],
    "stuck": ["on_failure", "on_no_run", "on_pooled"],
    "pooled": ["files"],
    "various": ["feed", "consumer", "official", "unrelated"],
}


def put(world, *names):
    for name in names:
        (world.files / name).parent.mkdir(parents=True, exist_ok=True)
        world.touch(name)


def open_them(world, airflow):
    """Returns the runs, once every wait has deferred. ``ingest`` has succeeded on the day before."""
    airflow.cli(["pools", "set", "narrow", "1", ""])
    before = airflow.trigger("ingest", logical_date=LOGICAL_DATE - timedelta(days=1))["ingest"]
    put(world, f"acme/{before.run_id}/a.csv", f"acme/{before.run_id}/b.csv", "pooled/a.csv")
    runs = airflow.trigger(*WAITS, logical_date=LOGICAL_DATE)
    put(world, f"acme/{runs['ingest'].run_id}/a.csv")
    for dag_id, task_ids in WAITS.items():
        runs[dag_id].wait("deferred", *task_ids, timeout=300)
    assert (before.finish(), runs["broken"].finish()) == ("success", "failed")
    return runs


def resize_the_pool(airflow, slots):
    airflow.db.query("UPDATE slot_pool SET slots = %s WHERE pool = 'narrow'", [slots])


def pause(airflow, dag_id, is_paused=True):
    airflow.db.query("UPDATE dag SET is_paused = %s WHERE dag_id = %s", [is_paused, dag_id])


def audit_log(airflow, event):
    return airflow.db.query(
        "SELECT dag_id, task_id, owner, extra FROM log WHERE event = %s ORDER BY id", [event]
    )
