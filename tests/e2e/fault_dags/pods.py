"""Airflow DAGs of pods that know nothing of this package. `adopted` and `as_before` are alike."""

from datetime import timedelta

from airflow import DAG, __version__
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator


class CheckedPod(KubernetesPodOperator):
    def execute(self, context):
        self.arguments = [*self.arguments, context["ds"]]
        super().execute(context)
        seen = {"phase": self.remote_pod.status.phase, "arguments": len(self.arguments)}
        context["ti"].xcom_push(key="seen", value=seen)


def pod(name, cls=KubernetesPodOperator, **arguments):
    # A pod without a node has no log to read.
    waiting = {"get_logs": False, "poll_interval": 1, "startup_check_interval_seconds": 1}
    return cls(
        task_id=name, image="job", in_cluster=False, startup_timeout_seconds=600, **waiting, **arguments
    )


for dag_id in ("adopted", "as_before"):
    # The trigger of Airflow 2.11.0's provider cannot delete a pod, so the author has to ask for deferral.
    asked = {"deferrable": True} if dag_id == "adopted" and __version__.startswith("2.") else {}
    with DAG(dag_id, schedule=None):
        pod("succeeds")
        pod("fails")
        pod("skips", skip_on_exit_code=3)
        pod("is_marked")
        pod("times_out", execution_timeout=timedelta(seconds=60))
        pod("ends_early", CheckedPod, **asked)
        pod("checked", CheckedPod, **asked)
