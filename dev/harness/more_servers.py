"""The servers that only fault tests need: PgBouncer, MariaDB and a Redis cluster."""

import os
from contextlib import closing, suppress
from typing import Any

import psycopg2
import pymysql
import redis

from .debian import debian_program
from .process import HOST, Process, free_port, wait_for
from .servers import Postgres, Redis, Server

PGBOUNCER_CONFIG = """
[databases]
* = host={host} port={postgres}
[pgbouncer]
listen_addr = {host}
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users.txt
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
"""


class PgBouncer(Server):
    """In transaction mode. Its clients take turns on two connections, so what one leaves there shows."""

    def __init__(self, postgres: Postgres) -> None:
        super().__init__()
        self.postgres = postgres
        self.login, self.password = postgres.login, postgres.password

    def execute(self, sql: str, params: Any = None, database: str = "postgres") -> list[tuple[Any, ...]]:
        """Straight on PostgreSQL."""
        return self.postgres.execute(sql, params, database)

    def stop(self) -> None:
        self.kill()

    def _launch(self) -> Process:
        pgbouncer, env = debian_program("pgbouncer")
        config = PGBOUNCER_CONFIG.format(host=HOST, port=self.port, postgres=self.postgres.port)
        files = {"pgbouncer.ini": config, "users.txt": f'"{self.login}" "{self.password}"\n'}
        self.folder.chmod(0o755)
        for name, text in files.items():
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(0o644)
        user = "nobody" if os.getuid() == 0 else ""  # It refuses to run as root.
        return Process([pgbouncer, "pgbouncer.ini"], self.log, env, user)

    def _answers(self) -> bool:
        with suppress(psycopg2.OperationalError):
            address = {"host": HOST, "port": self.port, "connect_timeout": 5}
            psycopg2.connect(self.postgres.url(), **address).close()
            return True
        return False

    def _connection(self) -> dict[str, Any]:
        return self.postgres.connection(port=self.port)


class MariaDB(Server):
    login = "deferral"
    password = "maria-s3cret-pw"
    schema = "maria_warehouse"

    def connect(self) -> Any:
        """A PyMySQL connection in autocommit mode."""
        account = {"user": self.login, "password": self.password, "database": self.schema}
        return pymysql.connect(host=HOST, port=self.port, autocommit=True, ssl_disabled=True, **account)

    def execute(self, sql: str, params: Any = None) -> list[tuple[Any, ...]]:
        """One statement."""
        with closing(self.connect()) as connection, connection.cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall())

    def stop(self) -> None:
        # It ignores SIGINT.
        if self.process and self.process.running:
            self.process.tree()[0].terminate()
        super().stop()

    def _launch(self) -> Process:
        mariadbd, env = debian_program("mariadbd")
        base, data, setup = mariadbd.parents[1], self.folder / "data", self.folder / "setup.sql"
        options = ["--no-defaults", f"--basedir={base}", f"--datadir={data}", "--skip-name-resolve"]
        options += ["--innodb-log-file-size=8M", *(["--user=root"] if os.getuid() == 0 else [])]
        options += [f"--tmpdir={self.folder}"]  # A server that starts deletes every temporary table there.
        if not data.exists():
            Process([base / "bin/mariadb-install-db", *options, "--skip-test-db"], self.log, env).finish()
        account = f"'{self.login}'@'{HOST}'"
        setup.write_text(
            f"CREATE DATABASE IF NOT EXISTS {self.schema};\n"
            f"CREATE USER IF NOT EXISTS {account} IDENTIFIED BY '{self.password}';\n"
            f"GRANT ALL ON *.* TO {account} WITH GRANT OPTION;\n"
        )
        options += [f"--bind-address={HOST}", f"--port={self.port}", f"--socket={self.folder / 'socket'}"]
        return Process([mariadbd, *options, f"--init-file={setup}"], self.log, env)

    def _answers(self) -> bool:
        with suppress(pymysql.OperationalError):
            return bool(self.execute("SELECT 1"))
        return False

    def _connection(self) -> dict[str, Any]:
        return {
            "conn_type": "mysql",
            "host": HOST,
            "port": self.port,
            "login": self.login,
            "password": self.password,
            "schema": self.schema,
            "extra": {"client": "mysql-connector-python"},
        }


class RedisCluster(Server):
    """Three primaries. `port` is the first one's."""

    SLOTS = ((0, 5460), (5461, 10922), (10923, 16383))

    def __init__(self) -> None:
        super().__init__()
        self._bus_ports = [free_port() for _ in self.SLOTS]
        self.nodes = [Redis("--cluster-enabled", "yes", "--cluster-port", port) for port in self._bus_ports]
        self.port, self.password = self.nodes[0].port, None

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.__exit__()
        super().__exit__()

    def client(self, **options: Any) -> redis.RedisCluster:
        return redis.RedisCluster(host=HOST, port=self.port, **options)

    def start(self) -> None:
        for node, (first, last) in zip(self.nodes, self.SLOTS, strict=True):
            node.start()
            if "cluster_slots_assigned:0" in _cluster(node, "INFO"):
                _cluster(node, "ADDSLOTSRANGE", first, last)
        for node, bus_port in zip(self.nodes[1:], self._bus_ports[1:], strict=True):
            _cluster(self.nodes[0], "MEET", HOST, node.port, bus_port)
        wait_for(self._answers, "the cluster to form")

    def stop(self) -> None:
        for node in self.nodes:
            node.stop()

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()

    def _launch(self) -> Process:
        raise NotImplementedError("Each node has a process of its own")

    def _answers(self) -> bool:
        return all("cluster_state:ok" in _cluster(node, "INFO") for node in self.nodes)

    def _connection(self) -> dict[str, Any]:
        return self.nodes[0].connection(extra={"cluster": True})


def _cluster(node: Redis, *arguments: object) -> str:
    with node.client(decode_responses=True) as client:
        return str(client.execute_command("CLUSTER", *arguments))
