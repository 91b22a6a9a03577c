"""The commands and their arguments. A command's module has ``run(arguments, progress) -> Report``."""

from __future__ import annotations

from typing import Any, NamedTuple

SUMMARY = "Find the worker slots that waiting burns, and move a deployment to deferrable sensors."
EPILOG = "Exits 0 when clean, 1 on findings and 2 on misuse."


class Command(NamedTuple):
    module: str
    help: str
    description: str
    arguments: dict[str, dict[str, Any]]


def _switch(help: str) -> dict[str, Any]:
    return {"action": "store_true", "help": help}


_JSON = {"--json": _switch("print JSON instead of tables")}
_FOLDER = {"dags_folder": {"metavar": "DAGS_FOLDER", "help": "a folder of DAG files, or one file"}}
_DAG = {"metavar": "DAG_ID", "help": "the waits of this DAG"}
_WITHIN_A_DAG: dict[str, dict[str, Any]] = {
    "--task": {"metavar": "TASK_ID", "help": "only those of this task"},
    "--run": {"metavar": "RUN_ID", "help": "only those of this run"},
    "--map-index": {"type": int, "metavar": "N", "help": "only this instance of a mapped task"},
}

COMMANDS = {
    "doctor": Command(
        "_doctor",
        "check that this deployment is ready to defer",
        "Checks triggerers, their capacity and queues, settings and installed extras, and gives a cure "
        "for each finding. Run it where a triggerer runs: it reads the database and this machine's limits.",
        {
            "--conn-id": {
                "action": "append",
                "metavar": "ID",
                "help": "also open this connection as the triggerer would; may be repeated",
            },
            **_JSON,
        },
    ),
    "waits": Command(
        "_waits",
        "list what is waiting, for what, and why",
        "Reads the metadata database, and lists the most urgent waits first. A wait that is late, in an "
        "outage or in other trouble is a finding.",
        {
            "--dag": {"metavar": "DAG_ID", "help": "only the waits of this DAG"},
            "--limit": {
                "type": int,
                "default": 100,
                "metavar": "N",
                "help": "the most rows in the table; --json always has all (default: 100)",
            },
            **_JSON,
        },
    ),
    "check": Command(
        "_wake",
        "have workers poke for deferred waits now",
        "Resumes each deferred wait, in the same try and with the same deadline, at a pace that the "
        "scheduler can take. It writes to the metadata database. Waking nothing that you named is a finding.",
        {"--dag": _DAG, **_WITHIN_A_DAG, "--all": _switch("every wait of every DAG"), **_JSON},
    ),
    "release": Command(
        "_wake",
        "end deferred waits as a success, with what has come",
        "Each task ends on a worker, so that its callbacks and outlets run. Who and why go to its log and "
        "to Airflow's audit log. It writes to the metadata database. Releasing nothing is a finding.",
        {
            "--dag": _DAG | {"required": True},
            **_WITHIN_A_DAG,
            "--reason": {"required": True, "metavar": "TEXT", "help": "why the wait need not go on"},
            "--value": {"metavar": "JSON", "help": "what the task returns, in place of what has come"},
            **_JSON,
        },
    ),
    "audit": Command(
        "_audit",
        "find sensors that waste slots or never end",
        "Loads the DAGs, with no running Airflow, and reports by file, line, DAG and task.",
        {
            **_FOLDER,
            "--ignore": {
                "action": "append",
                "metavar": "RULE[:DAG[.TASK]]",
                "help": "leave out a rule, everywhere or for one DAG or task; may be repeated",
            },
            "--pool": {
                "action": "append",
                "metavar": "NAME=SLOTS",
                "help": "the size of a pool, for the deadlock rule; may be repeated",
            },
            "--all": _switch("show every finding, instead of one for each group of equal ones"),
            **_JSON,
        },
    ),
    "burn": Command(
        "_burn",
        "measure the slot-hours and task starts that waiting has cost",
        "Reads task history through Airflow's REST API, and shows what deferral would give back.",
        {
            "--url": {"help": "of the API server or webserver; or set AIRFLOW_API_URL"},
            "--token": {"help": "a bearer token; better, set AIRFLOW_API_TOKEN"},
            "--username": {"help": "log in instead of giving a token; or set AIRFLOW_API_USERNAME"},
            "--password": {"help": "better, set AIRFLOW_API_PASSWORD"},
            "--mwaa": {
                "metavar": "ENVIRONMENT",
                "help": "log in to this Amazon MWAA environment with your AWS credentials, instead of --url",
            },
            "--days": {"type": float, "default": 7.0, "help": "the length of the period (default: 7)"},
            "--until": {"metavar": "TIME", "help": "its end, in ISO 8601; UTC if no offset (default: now)"},
            "--worker-concurrency": {
                "type": int,
                "default": 16,
                "metavar": "N",
                "help": "tasks that one Celery worker runs at once (default: 16)",
            },
            "--allow-hours": {
                "type": float,
                "default": 1.0,
                "metavar": "N",
                "help": "exit 1 only if deferral gives back more slot-hours a day than this (default: 1)",
            },
            "--allow-starts": {
                "type": float,
                "default": 100.0,
                "metavar": "N",
                "help": "or if it saves more task starts a day than this (default: 100)",
            },
            "--sensor": {
                "action": "append",
                "metavar": "PATTERN",
                "help": "also count this class name, or DAG.TASK, as a sensor; takes * and may be repeated",
            },
            "--job": {
                "action": "append",
                "metavar": "PATTERN",
                "help": "the same, for an operator that waits for a job",
            },
            "--timeout": {
                "type": float,
                "default": 60.0,
                "metavar": "SECONDS",
                "help": "how long to wait for each reply (default: 60)",
            },
            **_JSON,
        },
    ),
    "migrate": Command(
        "_migrate",
        "switch DAG files to this provider's sensors",
        "Shows the diff that moves imports of official sensors to this provider and passes deferrable=True. "
        "Every other sensor is listed with the way to make it defer, or the reason why it cannot.",
        {
            **_FOLDER,
            "--write": _switch("apply the diff"),
            "--imports-only": _switch("do not pass deferrable=True; for [operators] default_deferrable"),
            **_JSON,
        },
    ),
}
