"""The promise of adoption, held against a DAG of every kind of sensor that could break it."""

import pytest

from dev.harness.airflow import COMPONENTS
from dev.harness.metadata import XCOMS
from tests.e2e.world import FAULT_DAGS

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(1200)]

SETTINGS = {
    "AIRFLOW__DEFERRAL__ADOPT_SENSORS": "*, kinds.PicksItsRun",
    "AIRFLOW__DEFERRAL__ADOPT_DAGS": "adopted",
    "AIRFLOW__DEFERRAL__ADOPT_POOLS": "sens*",
    "AIRFLOW__DEFERRAL__REQUEST_TIMEOUT": "6",
    "VENDOR": "tell-nobody",
    "AIRFLOW__CORE__PARALLELISM": "8",
}
#: Each with a part of the reason that its log gives.
STAYING = {
    "Submits": "Submits.execute() has code before or around the wait",
    "StopsItsJob": "on_kill()",
    "Patient": "a clock that only one process has",
    "counts_in_a_global": "has changed POKES",
    "counts_in_a_closure": "has changed seen",
    "counts_in_an_xcom": "has changed its XComs",
    "counts_on_disk": "writes the file",
    "counts_with_an_iterator": "an iterator",
    "runs_a_program": "runs a program",
    "WatchesAFeed": "self.feed",
    "SetsUpOnce": "the client self.hook only once",
    "WorksInAFolder": "getcwd()",
    "in_a_pool": "the pool mutex",
    "limited": "max_active_tis_per_dag",
}
#: One pokes by the clock, and the others' errors are judged by a worker.
POKES_MAY_DIFFER = {"StopsItsJob", "takes_and_fails", "takes_and_cannot_read"}
NO_SENSOR = {"reads_the_file"}


def outcomes(run, redis):
    """By task: its state, its XComs, its deeds, and how often it has poked."""
    found = {}
    for task in run.tasks():
        query = f"SELECT key FROM {XCOMS} x WHERE dag_id = %s AND task_id = %s AND key NOT LIKE 'deferral%%'"
        keys = [key for (key,) in run.airflow.db.query(query, [run.dag_id, task.task_id])]
        prefix = f"{run.dag_id}/{task.task_id}"
        found[task.task_id, task.map_index] = (
            task.state,
            {key: run.xcom(task.task_id, task.map_index, key) for key in keys},
            redis.lrange(f"{prefix}/deeds", 0, -1),
            None if task.task_id in POKES_MAY_DIFFER else redis.get(f"{prefix}/pokes"),
        )
    return found


def test_every_kind_ends_as_it_did_before(world, tmp_path):
    workers, triggerers = tmp_path / "workers", tmp_path / "triggerers"
    workers.mkdir(), triggerers.mkdir()
    with world.airflow(FAULT_DAGS / "kinds.py", **SETTINGS) as airflow:
        airflow.cli(["pools", "set", "mutex", "1", ""], ["pools", "set", "sensors", "4", ""])
        airflow.start(*(name for name in COMPONENTS if name != "triggerer"), prefix=["env", "-C", workers])
        airflow.start("triggerer", prefix=["env", "-C", triggerers], env={"ON_THE_TRIGGERER": "1"})
        runs = airflow.trigger("adopted", "as_before")
        for run in runs.values():
            run.finish(timeout=900)

        adopted, redis = runs["adopted"], world.redis.client()
        before, after = outcomes(runs["as_before"], redis), outcomes(adopted, redis)
        differing = {name: (before[name], after[name]) for name in before if before[name] != after[name]}
        assert not differing, "\n".join(
            f"{differing[name]}\n{adopted.log(name[0])[-3000:]}" for name in differing
        )
        assert {name: state for (name, _), (state, *_) in before.items() if state != "success"} == {
            "takes_and_skips": "skipped",
            "takes_and_cannot_read": "skipped",
            "takes_and_fails": "failed",
            "StopsItsJob": "failed",
        }
        in_their_slots = {task.task_id for task in adopted.tasks() if "deferred" not in task.history}
        assert in_their_slots == STAYING.keys() | NO_SENSOR
        for name, reason in STAYING.items():
            assert reason in adopted.log(name)
        assert "the pool mutex" in str(adopted.xcom("in_a_pool", key="deferral_status"))
        assert "on_kill()" in str(adopted.xcom("StopsItsJob", key="deferral_status"))
        poked_by_workers = {name for name, _ in after if "so a worker will poke" in adopted.log(name)}
        assert poked_by_workers == set()
        assert "tell-nobody" not in str(adopted.xcom("keeps_its_target", key="deferral_state"))
        assert "in the middle of a poke" in adopted.log("takes_long")
