"""A real Airflow with the demo's open waits."""

import json

from dev.harness.airflow import BIN
from dev.harness.environments import ROOT
from dev.harness.process import HOST, free_port


def airflow_of(world):
    nobody = {"conn_type": "http", "host": HOST, "port": free_port()}
    return world.airflow(
        ROOT / "dev/showcase/open_waits.py", connections=world.connections | {"ledger_api": nobody}
    )


def open_them(world, airflow):
    """Returns the runs, once every wait has begun and one is late."""
    world.put("sales/eu.csv")
    world.put("sales/asia.csv", b"")
    runs = airflow.trigger("sales", "lake", "reports")
    # On a busy machine its first poke is late already, so the number of its deferrals varies.
    airflow.wait(lambda: world.redis.client().llen("calls"), "exports to be late", 300)
    airflow.wait(lambda: runs["sales"].task("exports").state == "deferred", "exports to go on waiting")
    runs["sales"].wait("deferred", "ledger_closed", "partner_ready", "prices")
    runs["lake"].wait("deferred", "acme")
    runs["reports"].wait("deferred", "africa", "americas", "asia", "europe", "embargo")
    runs["reports"].wait("up_for_reschedule", "audit")
    airflow.wait(lambda: runs["reports"].xcom("template", key="deferral_status"), "a poke")
    # A triggerer that stalls on a busy machine makes workers poke for a minute, until it takes over again.
    try:
        airflow.wait(lambda: causes(runs).keys() == {"partner_ready"}, "the triggerer to take over", 300)
    except TimeoutError as error:
        error.add_note(f"Workers poke because: {causes(runs)}")
        raise
    return runs


def causes(runs):
    """Why workers are poking, by task."""
    statuses = {task.task_id: status_of(run, task.task_id) for run in runs.values() for task in run.tasks()}
    return {task_id: status["cause"] for task_id, status in statuses.items() if "cause" in status}


def status_of(run, task_id):
    status = run.xcom(task_id, key="deferral_status") or {}
    while isinstance(status, str):  # it is stored as JSON text, which Airflow 3.0 encodes once more
        status = json.loads(status)
    return status


def command(airflow, *arguments):
    """The exit status and the output of `airflow-deferral`."""
    out = airflow.home / "waits.out"
    script = f'"$0" "$@" > "{out}"; echo "status $?"'
    errors = airflow.process("waits", ["sh", "-c", script, BIN / "airflow-deferral", *arguments]).finish()
    output = out.read_text()
    return int(errors.split()[-1]), json.loads(output) if "--json" in arguments else output or errors
