"""`KubernetesPodOperator` ends alike with `adopt_operators` on and off, on a real API server."""

import pytest

from dev.harness.airflow import AIRFLOW_3, Airflow
from dev.harness.kubernetes import Etcd, Kubernetes
from tests.e2e.world import FAULT_DAGS, wait_for_log

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(900)]

SETTINGS = {
    "AIRFLOW__DEFERRAL__ADOPT_OPERATORS": "*, pods.CheckedPod",
    "AIRFLOW__DEFERRAL__ADOPT_DAGS": "adopted",
    "AIRFLOW__DEFERRAL__MIN_DEFERRAL": "20",
}
EXIT_CODES = {"succeeds": 0, "fails": 1, "skips": 3, "checked": 0}
EVERY_TASK = {*EXIT_CODES, "is_marked", "times_out"}
DEFERRING = EVERY_TASK if AIRFLOW_3 else {"checked"}
POLLING = "Checking pod"


def running_pod(airflow, cluster, dag_id, name):
    [pod] = airflow.wait(lambda: cluster.pods(dag_id=dag_id, task_id=name), f"the pod of {name}")
    cluster.run(pod)
    return pod


def wait_for_its_trigger(run, name):
    """The worker has logged the same line, before it deferred."""
    run.wait("deferred", name)
    run.airflow.wait(lambda: POLLING in run.log(name, "*.trigger.*"), f"the trigger of {name}", 120)


def endings(airflow, cluster, dag_id):
    """Runs the DAG. Returns the run, and each task's state and what its own code saw."""
    run = airflow.trigger(dag_id)[dag_id]
    early = running_pod(airflow, cluster, dag_id, "ends_early")
    if dag_id == "adopted":
        wait_for_log(run, "ends_early", POLLING, timeout=120)
    cluster.end(early, 0)
    for name in sorted(EVERY_TASK, reverse=True):
        pod = running_pod(airflow, cluster, dag_id, name)
        if dag_id == "adopted" and name in DEFERRING:
            wait_for_its_trigger(run, name)
            stored = airflow.db.query("SELECT kwargs FROM trigger"), run.xcom(name, key="deferral_operator")
            assert name.replace("_", "-") in str(stored[1])
            assert cluster.token not in str(stored)
        else:
            airflow.wait(lambda name=name: run.xcom(name, key="pod_name"), f"{name} to wait for its pod")
        if name in EXIT_CODES:
            cluster.end(pod, EXIT_CODES[name])
    mark = "UPDATE task_instance SET state = 'failed', trigger_id = NULL WHERE dag_id = %s AND task_id = %s"
    airflow.db.query(mark, [dag_id, "is_marked"])
    run.finish()
    airflow.wait(lambda: not cluster.pods(dag_id=dag_id), f"every pod of {dag_id} to be deleted")
    return run, {task.task_id: (task.state, run.xcom(task.task_id, key="seen")) for task in run.tasks()}


def test_every_pod_ends_as_it_did_before(e2e_postgres, monkeypatch):
    monkeypatch.delenv("KUBECONFIG", raising=False)
    with Etcd() as etcd, Kubernetes(etcd) as cluster:
        connections = {"kubernetes_default": cluster.connection()}
        with Airflow(e2e_postgres, [FAULT_DAGS / "pods.py"], connections, SETTINGS) as airflow:
            airflow.start()
            _, before = endings(airflow, cluster, "as_before")
            run, after = endings(airflow, cluster, "adopted")

            assert after == before
            assert after == {
                **dict.fromkeys(("fails", "is_marked", "times_out"), ("failed", None)),
                "succeeds": ("success", None),
                "skips": ("skipped", None),
                **dict.fromkeys(
                    ("checked", "ends_early"), ("success", {"phase": "Succeeded", "arguments": 1})
                ),
            }
            assert {task.task_id for task in run.tasks() if "deferred" in task.history} == DEFERRING
            for name in EVERY_TASK - DEFERRING:
                assert "the job would go on when a deferred task is cleared" in run.log(name)
            assert not [name for name in DEFERRING if "this worker looks at the job" in run.log(name)]
