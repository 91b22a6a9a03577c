"""PostgreSQL, Redis and two S3 servers, each on a free loopback port with a folder of its own."""

import base64
import hashlib
import hmac
import itertools
import os
import shutil
import socket
import tempfile
from abc import ABC, abstractmethod
from contextlib import closing, suppress
from functools import cache
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, Self

import psycopg2
import redis

from .environments import LATEST, VENVS
from .process import HOST, Process, free_port, wait_for
from .programs import program


def answers_http(port: int, path: str) -> bool:
    with closing(HTTPConnection(HOST, port, timeout=5)) as http, suppress(OSError, HTTPException):
        http.request("GET", path)
        return http.getresponse().status == 200
    return False


class Server(ABC):
    """Runs inside a `with` block. After `stop()` or `kill()`, `start()` reuses the port and the data."""

    def __init__(self) -> None:
        self.name = type(self).__name__.lower()
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix=f"deferral-{self.name}-"))
        self.log = self.folder / f"{self.name}.log"
        self.process: Process | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.folder)

    def start(self) -> None:
        """Return once the server answers. Does nothing if it is running."""
        if self.process and self.process.running:
            return
        process = self.process = self._launch()

        def ready() -> bool:
            process.assert_running()
            return self._answers()

        wait_for(ready, f"{self.name} to start")

    def stop(self) -> None:
        if self.process:
            self.process.stop(grace=5)

    def kill(self) -> None:
        if self.process:
            self.process.kill()

    def connection(self, **overrides: Any) -> dict[str, Any]:
        """An Airflow connection, to be put as JSON in AIRFLOW_CONN_<ID>. An override replaces a field."""
        return self._connection() | overrides

    @abstractmethod
    def _launch(self) -> Process: ...

    @abstractmethod
    def _answers(self) -> bool: ...

    @abstractmethod
    def _connection(self) -> dict[str, Any]: ...


def _cheap_verifier(password: str) -> str:
    """A SCRAM secret of one round. The usual 4,096 are most of what a connection costs."""
    salt = os.urandom(16)
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 1)
    client_key, server_key = (hmac.digest(salted, name, "sha256") for name in (b"Client Key", b"Server Key"))
    parts = (salt, hashlib.sha256(client_key).digest(), server_key)
    return "SCRAM-SHA-256$1:{}${}:{}".format(*(base64.b64encode(part).decode() for part in parts))


class Postgres(Server):
    """`cheap_logins` is for tests. In a benchmark, a login has to cost what it really does."""

    login = "postgres"
    # Airflow masks a password wherever it appears, so it must not be an ordinary word.
    password = "pg-s3cret-pw"

    def __init__(self, cheap_logins: bool = False) -> None:
        super().__init__()
        self._cheap_logins = cheap_logins

    def connect(self, database: str = "postgres") -> Any:
        """A psycopg2 connection in autocommit mode."""
        connection = psycopg2.connect(self.url(database), connect_timeout=10)
        connection.autocommit = True
        return connection

    def execute(self, sql: str, params: Any = None, database: str = "postgres") -> list[tuple[Any, ...]]:
        with closing(self.connect(database)) as connection, connection.cursor() as cursor:
            cursor.execute(sql, params)
            return cursor.fetchall() if cursor.description else []

    def url(self, database: str = "postgres", scheme: str = "postgresql") -> str:
        return f"{scheme}://{self.login}:{self.password}@{HOST}:{self.port}/{database}"

    def _launch(self) -> Process:
        initdb = program("initdb").resolve()
        data = self.folder / "data"
        user = "nobody" if os.getuid() == 0 else ""  # PostgreSQL refuses to run as root.
        if not data.exists():
            password = self.folder / "password"
            password.write_text(_cheap_verifier(self.password) if self._cheap_logins else self.password)
            if user:
                shutil.chown(self.folder, user)
                shutil.chown(password, user)
            options = ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"]
            command = [initdb, data, "--username", self.login, "--pwfile", password, *options]
            Process(command, self.log, user=user).finish()
        settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 300,
            "timezone": "UTC",
            "fsync": "off",
            "dynamic_shared_memory_type": "mmap",  # A kill then leaves nothing in /dev/shm.
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        return Process([initdb.with_name("postgres"), "-D", data, *options], self.log, user=user)

    def _answers(self) -> bool:
        with suppress(psycopg2.OperationalError):
            return bool(self.execute("SELECT 1"))
        return False

    def _connection(self) -> dict[str, Any]:
        return {
            "conn_type": "postgres",
            "host": HOST,
            "port": self.port,
            "login": self.login,
            "password": self.password,
            "schema": "postgres",
            "extra": {},
        }


class Redis(Server):
    """Takes further arguments for redis-server. Clients follow a `--requirepass` among them."""

    def __init__(self, *arguments: object) -> None:
        super().__init__()
        self.arguments = [str(argument) for argument in arguments]
        self.password = dict(itertools.pairwise(self.arguments)).get("--requirepass")

    def client(self, **options: Any) -> redis.Redis:
        return redis.Redis(**{"host": HOST, "port": self.port, "password": self.password} | options)

    def _launch(self) -> Process:
        # The append-only file keeps the data through a kill.
        options = ["--bind", HOST, "--port", self.port, "--save", "", "--appendonly", "yes"]
        return Process([program("redis-server"), *options, *self.arguments], self.log)

    def _answers(self) -> bool:
        # Not through redis-py, which retries with long pauses. A demand for a password is an answer too.
        with suppress(OSError), socket.create_connection((HOST, self.port), timeout=5) as connection:
            connection.sendall(b"PING\r\n")
            return connection.recv(64).startswith((b"+PONG", b"-NOAUTH"))
        return False

    def _connection(self) -> dict[str, Any]:
        return {"conn_type": "redis", "host": HOST, "port": self.port, "password": self.password, "extra": {}}


@cache
def _boto3_session() -> Any:
    """Each session parses botocore's models again."""
    import boto3  # Slow to import, and most users of this module need none.

    return boto3.Session()


class S3Server(Server):
    login = "s3-dummy-access-id"
    password = "s3-s3cret-pw"
    region = "us-east-1"

    @property
    def endpoint(self) -> str:
        return f"http://{HOST}:{self.port}"

    def client(self, service: str = "s3") -> Any:
        from botocore.handlers import add_expect_header

        account = {"aws_access_key_id": self.login, "aws_secret_access_key": self.password}
        client = _boto3_session().client(service, self.region, endpoint_url=self.endpoint, **account)
        # With this header on an empty upload, older botocore waits 30 s for MinIO's next reply.
        client.meta.events.unregister("before-call.s3", add_expect_header)
        return client

    def _connection(self) -> dict[str, Any]:
        extra = {"endpoint_url": self.endpoint, "region_name": self.region}
        return {"conn_type": "aws", "login": self.login, "password": self.password, "extra": extra}


class Moto(S3Server):
    """Accepts any credentials. Its data is in memory, so a restart empties it."""

    def stop(self) -> None:
        self.kill()

    def _launch(self) -> Process:
        # One environment has it for all: moto and the older Airflows need different Flasks.
        moto = VENVS / LATEST / "bin" / "moto_server"
        return Process([moto, "--host", HOST, "--port", self.port], self.log)

    def _answers(self) -> bool:
        return answers_http(self.port, "/moto-api/")


class Minio(S3Server):
    """Checks credentials and policies."""

    def _launch(self) -> Process:
        env = {
            "HOME": str(self.folder),
            "PATH": os.defpath,
            "MINIO_ROOT_USER": self.login,
            "MINIO_ROOT_PASSWORD": self.password,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        command = [program("minio"), "server", "--address", f"{HOST}:{self.port}", self.folder / "data"]
        return Process(command, self.log, env)

    def _answers(self) -> bool:
        return answers_http(self.port, "/minio/health/cluster")
