"""A small real Airflow: PostgreSQL, LocalExecutor, and components that start and stop one by one."""

import base64
import json
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self, TypeVar

from .metadata import FINISHED, RECORD_STATES, Metadata, Task
from .process import HOST, Process, free_port, wait_for
from .servers import Postgres, answers_http

T = TypeVar("T")

# The Airflow that runs is the one installed beside this Python.
AIRFLOW_3 = not version("apache-airflow").startswith("2.")
HAS_WAITS_PAGE = not version("apache-airflow").startswith(("2.", "3.0."))
BIN = Path(sys.executable).parent

COMMANDS = {
    "api-server": ["api-server"],
    "dag-processor": ["dag-processor"],
    "scheduler": ["scheduler", "--skip-serve-logs"],
    "triggerer": ["triggerer", "--skip-serve-logs"],
}
# Airflow 2 parses DAGs in the scheduler, and its tasks need no API server.
COMPONENTS = tuple(COMMANDS) if AIRFLOW_3 else ("scheduler", "triggerer")

# Importing Airflow takes seconds, so one process runs a whole list of commands.
RUN_COMMANDS = """
import json, sys
from airflow.cli.cli_parser import get_parser
for command in json.loads(sys.argv[1]):
    args = get_parser().parse_args(command)
    args.func(args)
"""

# The triggerer of core 3.4.1 imports one setter, for teams, from a task SDK that is not published.
SDK_STAND_IN = """
from airflow.sdk.execution_time import context
vars(context).setdefault("set_current_team_name", lambda name: None)
"""


class Airflow:
    """Inside a `with` block the database is ready and nothing runs until `start()`.

    :param postgres: holds the metadata database. Only the first Airflow on it pays for the migration.
    :param dags: files, or folders of files, to copy into the DAGs folder.
    :param connections: by id, as from `Server.connection()`.
    :param env: further variables for every component.
    :param path: that of `[api] base_url`, such as "/team/airflow".
    """

    def __init__(
        self,
        postgres: Postgres,
        dags: Iterable[Path] = (),
        connections: Mapping[str, Mapping[str, Any]] | None = None,
        env: Mapping[str, str] | None = None,
        path: str = "",
    ) -> None:
        self.home = Path(tempfile.mkdtemp(prefix="deferral-airflow-"))
        self.db = Metadata(postgres, f"airflow_{secrets.token_hex(4)}")
        self.port, self.path = free_port(), path
        self.url = f"http://{HOST}:{self.port}{path}"
        self.login, self.password = "admin", secrets.token_urlsafe(12)
        self.processes: dict[str, Process] = {}
        self._dags = list(dags)
        self.env = self._base_env() | connection_env(connections or {}) | dict(env or {})

    def __enter__(self) -> Self:
        try:
            (self.home / "dags").mkdir()
            for path in self._dags:
                for file in path.glob("*.py") if path.is_dir() else [path]:
                    shutil.copy(file, self.home / "dags")
            (self.home / "passwords.json").write_text(json.dumps({self.login: self.password}))
            if AIRFLOW_3 and version("apache-airflow-core") == "3.4.1":
                (self.home / "config").mkdir()
                (self.home / "config" / "airflow_local_settings.py").write_text(SDK_STAND_IN)
            self._create_database()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill(*self.processes)
        shutil.rmtree(self.home)

    def start(
        self,
        *names: str,
        env: Mapping[str, str] | None = None,
        command: Sequence[str] = (),
        prefix: Sequence[object] = (),
    ) -> None:
        """Start components (all by default) and return once they are up.

        "triggerer:b" is a second triggerer. `command` replaces the arguments to `airflow`, and `prefix`
        goes before it.
        """
        names = names or COMPONENTS
        since = datetime.now(UTC)
        for name in names:
            self.spawn(name, [*prefix, BIN / "airflow", *(command or COMMANDS[_kind(name)])], env)
        kinds = [_kind(name) for name in names]
        if "api-server" in kinds:
            self.wait(lambda: answers_http(self.port, f"{self.path}/api/v2/monitor/health"), "the API server")
            # It builds these routes on first use, which on a busy machine outlasts a task's patience.
            self.wait(
                lambda: answers_http(self.port, f"{self.path}/execution/health"), "the API that tasks use"
            )
        jobs = (
            "SELECT count(*) FROM job WHERE job_type IN ('SchedulerJob', 'TriggererJob') AND start_date > %s"
        )
        expected = kinds.count("scheduler") + kinds.count("triggerer")
        self.wait(lambda: self.db.query(jobs, [since])[0][0] >= expected, " and ".join(names))

    def spawn(self, name: str, command: Sequence[object], env: Mapping[str, str] | None = None) -> Process:
        """Run any command as a component: `wait()` fails if it exits before `stop()` or `kill()`."""
        if name in self.processes:
            raise ValueError(f"{name} is already running")
        self.processes[name] = self.process(name, command, env)
        return self.processes[name]

    def process(self, name: str, command: Sequence[object], env: Mapping[str, str] | None = None) -> Process:
        """Run a command in this Airflow's environment. The caller has to `finish()` or `kill()` it."""
        return Process(command, self.home / f"{name}.log", self.env | dict(env or {}))

    def stop(self, *names: str) -> None:
        for name in names:
            self.processes.pop(name).stop()

    def kill(self, *names: str) -> None:
        for name in names:
            self.processes.pop(name).kill()

    def terminate(self, name: str) -> None:
        """Send SIGTERM to the main process alone, as Kubernetes does, and wait for it to exit."""
        process = self.processes[name]
        process.tree()[0].terminate()
        wait_for(lambda: not process.running, f"{name} to exit")
        del self.processes[name]

    def store_connections(self, connections: Mapping[str, Mapping[str, Any]]) -> None:
        """Put them in the metadata database. Unlike variables, those take a real look-up."""
        add = ["connections", "add", "--conn-json"]
        self.cli(*([*add, json.dumps(fields), name] for name, fields in connections.items()))

    def cli(self, *commands: Sequence[str], env: Mapping[str, str] | None = None) -> str:
        """Run `airflow` commands, such as ["pools", "list"], and return their output."""
        command = [sys.executable, "-c", RUN_COMMANDS, json.dumps(commands)]
        return self.process(f"cli-{secrets.token_hex(4)}", command, env).finish()

    def trigger(self, *dag_ids: str, logical_date: datetime | None = None) -> dict[str, "Run"]:
        """Start a run of each DAG as soon as it has been parsed. Returns the runs by DAG id."""

        def parsed() -> bool:
            if errors := self.db.import_errors():
                raise RuntimeError("\n".join(f"{file}: {error}" for file, error in errors.items()))
            return self.db.parsed_dags() >= set(dag_ids)

        self.wait(parsed, f"{', '.join(dag_ids)} to be parsed")
        run_id = f"run_{secrets.token_hex(4)}"
        date = (logical_date or datetime.now(UTC)).isoformat()
        options = ["--run-id", run_id, "--logical-date" if AIRFLOW_3 else "--exec-date", date]
        self.cli(*(["dags", "trigger", dag_id, *options] for dag_id in dag_ids))
        return {dag_id: Run(self, dag_id, run_id) for dag_id in dag_ids}

    def wait(self, check: Callable[[], T | None], what: str, timeout: float = 180) -> T:
        """Wait for a true value, giving up at once if a component dies."""

        def checked() -> T | None:
            for process in self.processes.values():
                process.assert_running()
            return check()

        return wait_for(checked, what, timeout, interval=0.3)

    def _create_database(self) -> None:
        postgres, template = self.db.postgres, "airflow_template"
        if postgres.execute("SELECT 1 FROM pg_database WHERE datname = %s", [template]):
            postgres.execute(f"CREATE DATABASE {self.db.database} TEMPLATE {template}")
            return
        postgres.execute(f"CREATE DATABASE {self.db.database}")
        self.cli(["db", "migrate"])
        self.db.query(RECORD_STATES)
        postgres.execute(f"CREATE DATABASE {template} TEMPLATE {self.db.database}")

    def _base_env(self) -> dict[str, str]:
        config: dict[str, object] = {
            "database.sql_alchemy_conn": self.db.postgres.url(self.db.database, "postgresql+psycopg2"),
            "core.executor": "LocalExecutor",
            "core.parallelism": 16,
            "core.load_examples": False,
            "core.dags_are_paused_at_creation": False,
            "core.dagbag_import_timeout": 120,  # Sixteen tasks may be importing on two cores.
            "core.fernet_key": base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
            "core.hostname_callable": "socket.gethostname",  # The default asks DNS.
            "logging.colored_console_log": False,
            "usage_data_collection.enabled": False,
        }
        # Parsing the same files again would only take CPU from the tasks.
        config[f"{'dag_processor' if AIRFLOW_3 else 'scheduler'}.min_file_process_interval"] = 3600
        if AIRFLOW_3:
            config |= {
                "api.host": HOST,
                "api.port": self.port,
                "api.base_url": self.url,
                "api.workers": 1,
                "api_auth.jwt_secret": secrets.token_hex(32),
                "core.simple_auth_manager_users": f"{self.login}:admin",
                "core.simple_auth_manager_passwords_file": self.home / "passwords.json",
            }
        # Neither the caller's Airflow nor the caller's AWS account may show through.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("AIRFLOW", "_AIRFLOW", "AWS_"))}
        return {
            **inherited,
            **{f"AIRFLOW__{key.replace('.', '__').upper()}": str(value) for key, value in config.items()},
            "AIRFLOW_HOME": str(self.home),
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "PYTHONUNBUFFERED": "1",
            "no_proxy": "*",
        }


@dataclass(frozen=True)
class Run:
    """One DAG run."""

    airflow: Airflow
    dag_id: str
    run_id: str

    @property
    def state(self) -> str | None:
        return self.airflow.db.run_state(self.dag_id, self.run_id)

    def tasks(self, task_id: str | None = None) -> list[Task]:
        """All task instances, or those of one task, in map order."""
        tasks = self.airflow.db.tasks(self.dag_id, self.run_id)
        return [task for task in tasks if task_id in (None, task.task_id)]

    def task(self, task_id: str) -> Task:
        (task,) = self.tasks(task_id)
        return task

    def xcom(self, task_id: str, map_index: int = -1, key: str = "return_value") -> Any:
        return self.airflow.db.xcom(self.dag_id, self.run_id, task_id, map_index, key)

    def log(self, task_id: str, files: str = "*.log") -> str:
        """All tries of a task, with its triggers' lines. On Airflow 3 each line is JSON."""
        folder = self.airflow.home / f"logs/dag_id={self.dag_id}/run_id={self.run_id}/task_id={task_id}"
        return "".join(file.read_text() for file in sorted(folder.rglob(files)))

    def wait(self, state: str, *task_ids: str, times: int = 1, timeout: float = 180) -> None:
        """Wait until each instance of the tasks has entered `state` that many times, even if it has left.

        Fails at once, showing its log, if one ends without doing so.
        """

        def reached() -> bool:
            tasks = [task for task in self.tasks() if task.task_id in task_ids]
            behind = [task for task in tasks if task.history.count(state) < times]
            for task in behind:
                if task.state in FINISHED:
                    raise AssertionError(f"Expected {state}: {task}\n{self.log(task.task_id)[-6000:]}")
            return not behind and {task.task_id for task in tasks} == set(task_ids)

        try:
            self.airflow.wait(reached, f"{', '.join(task_ids)} to be {state}", timeout)
        except TimeoutError as error:
            error.add_note("\n".join(map(str, self.tasks())))
            raise

    def finish(self, timeout: float = 180) -> str | None:
        """Wait for the run to end, and return its state."""
        self.airflow.wait(lambda: self.state in ("success", "failed"), f"{self.dag_id} to end", timeout)
        return self.state


def connection_env(connections: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    return {f"AIRFLOW_CONN_{name.upper()}": json.dumps(fields) for name, fields in connections.items()}


def _kind(name: str) -> str:
    return name.partition(":")[0]
