"""A real Trino, and the fakesnow emulator of Snowflake."""

import os
import sys
from contextlib import closing, suppress
from typing import Any

import trino

from .process import HOST, Process
from .programs import program
from .servers import Server, answers_http


class Trino(Server):
    """One node, with the catalog `memory`."""

    def execute(self, sql: str) -> tuple[list[Any], list[Any]]:
        """The description and the rows."""
        options = {"user": "tests", "catalog": "memory", "schema": "default", "timezone": "UTC"}
        with closing(trino.dbapi.connect(HOST, self.port, **options)) as connection:
            cursor = connection.cursor()
            rows = cursor.execute(sql).fetchall()
            return cursor.description, rows

    def stop(self) -> None:
        self.kill()

    def _launch(self) -> Process:
        java = program("trino-java")
        home = java.parents[1] / "opt/trino-server"
        (self.folder / "plugin").mkdir()
        (self.folder / "plugin/memory").symlink_to(home / "plugin/memory")
        (self.folder / "etc/catalog").mkdir(parents=True)
        (self.folder / "etc/catalog/memory.properties").write_text("connector.name=memory")
        settings = {
            "node.environment": "tests",
            "node.bind-ip": HOST,
            "node.internal-address": HOST,
            "http-server.http.port": self.port,
            "discovery.uri": f"http://{HOST}:{self.port}",
        }
        (self.folder / "config").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        options = [
            "-Xmx1g",
            "-XX:TieredStopAtLevel=1",
            "-Djdk.attach.allowAttachSelf=true",
            "-Dconfig=config",
        ]
        command = [java.with_name("java"), *options, "-cp", home / "lib/*", "io.trino.server.TrinoServer"]
        return Process(command, self.log)

    def _answers(self) -> bool:
        with suppress(trino.exceptions.Error, trino.exceptions.HttpError):
            return bool(self.execute("CREATE TABLE IF NOT EXISTS started AS SELECT 1 AS n"))
        return False

    def _connection(self) -> dict[str, Any]:
        address = {"host": HOST, "port": self.port, "login": "tests", "schema": "default"}
        return {"conn_type": "trino", **address, "extra": {"catalog": "memory", "timezone": "UTC"}}


class FakeSnow(Server):
    def _launch(self) -> Process:
        command = [
            sys.executable,
            "-m",
            "uvicorn",
            "fakesnow.server:app",
            "--host",
            HOST,
            "--port",
            self.port,
        ]
        return Process(command, self.log, {"HOME": str(self.folder), "PATH": os.defpath})

    def _answers(self) -> bool:
        return "running on" in self.log.read_text() and not answers_http(self.port, "/")

    def _connection(self) -> dict[str, Any]:
        extra = {"account": "tests", "database": "db", "host": HOST, "port": self.port}
        account = {"login": "snow-user", "password": "snow-s3cret-pw", "schema": "public"}
        return {"conn_type": "snowflake", **account, "extra": extra}
