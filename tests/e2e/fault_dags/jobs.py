from airflow import DAG

from airflow_deferral_provider.operators import HttpJobOperator

for name in ("finishes", "cleared", "marked", "moved", "woken", "killed"):
    with DAG(name, schedule=None):
        HttpJobOperator(
            task_id="job",
            submit_endpoint=name,
            status_endpoint="jobs/{job_id}",
            cancel_endpoint="jobs/{job_id}/cancel",
            success_when="state == 'done'",
            poke_interval=1,
            deferrable=name != "killed",
            retries=int(name == "killed"),
            retry_delay=1,
        )
