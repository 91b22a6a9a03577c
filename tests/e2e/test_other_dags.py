"""Whole DAGs that wait on another, through a real scheduler and triggerer."""

from datetime import UTC, datetime, timedelta

import pytest

from airflow_deferral_provider._airflow.external_task import RUN_IDS_KEY
from dev.harness.airflow import AIRFLOW_3, Airflow
from tests.e2e.world import DEFERRED_ONCE, FAULT_DAGS, POKED, wait_for_log

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(900)]

NOON = datetime(2026, 2, 14, 12, tzinfo=UTC)
ENDINGS = {
    "all_mapped": "success",
    "group": "skipped",
    "one_of_two": "failed",
    "retried": "success",
    "some_mapped": "failed",
    "whole_dag": "success",
}


def test_waits_on_another_dag(e2e_postgres):
    with Airflow(e2e_postgres, [FAULT_DAGS / "other_dags.py"]) as airflow:
        airflow.start()
        run = airflow.trigger("downstream", logical_date=NOON)["downstream"]
        run.wait("deferred", *ENDINGS)
        wait_for_log(run, "all_mapped", "Not yet: no run of upstream at 2026-02-14 05:00 UTC")
        assert airflow.db.slots_in_use() == 0

        upstream = airflow.trigger("upstream", logical_date=NOON - timedelta(hours=7))["upstream"]
        run.finish(timeout=400)
        histories = {task.task_id: task.history for task in run.tasks()}
        assert histories == {name: [*DEFERRED_ONCE[:-1], state] for name, state in ENDINGS.items()}
        assert [name for name in ENDINGS if "so a worker" in run.log(name)] == []
        assert run.xcom("all_mapped") == {upstream.run_id: {"load_0": "success", "load_1": "success"}}
        assert run.xcom("whole_dag") == {upstream.run_id: "failed"}
        wait_for_log(run, "one_of_two", "failed_states: load_0 has failed.")
        if AIRFLOW_3:
            link = run.xcom("all_mapped", key="_link_ExternalDagLink")
            assert (
                link.endswith(f"dags/upstream/runs/{upstream.run_id}")
                if RUN_IDS_KEY
                else "dags/upstream" in link
            )
        edges = airflow.db.query("SELECT data::text FROM serialized_dag WHERE dag_id = 'downstream'")[0][0]
        assert '"source": "upstream"' in edges

        clock = airflow.trigger("clock")["clock"]
        mistaken = airflow.trigger("mistaken", logical_date=NOON)["mistaken"]
        assert (mistaken.finish(), clock.finish()) == ("failed", "success")
        wait_for_log(mistaken, "no_delta", "which execution_delta=timedelta(hours=7) would match)")
        wait_for_log(mistaken, "no_group", "the DAG upstream has no task group typo")
        assert mistaken.task("rescheduled").history == mistaken.task("midnight").history == POKED
        assert datetime.fromisoformat(clock.xcom("delta")) <= clock.task("delta").end_date
