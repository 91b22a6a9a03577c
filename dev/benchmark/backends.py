"""The servers that the waits watch: seed them, connect to them, and meet conditions on them."""

import io
import json
import os
import tarfile
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from dev.harness.process import HOST
from dev.harness.servers import Minio, Postgres, Redis, Server

from .scenarios import target

AUDIT_TABLE = """
CREATE TABLE audit (job text PRIMARY KEY, status text);
INSERT INTO audit SELECT 'old-' || n, 'success' FROM generate_series(1, 100000) n;
ANALYZE audit;
"""
READ_BUT_NOT_LIST = {
    "Version": "2012-10-17",
    "Statement": [{"Effect": "Allow", "Action": ["s3:GetObject"], "Resource": ["arn:aws:s3:::*"]}],
}


class Backends(ExitStack):
    def __enter__(self) -> Self:
        # The caller's AWS account must not show through.
        for name in [name for name in os.environ if name.startswith(("AWS_", "AIRFLOW"))]:
            del os.environ[name]
        os.environ.update(
            AWS_EC2_METADATA_DISABLED="true",
            AWS_CONFIG_FILE=os.devnull,
            AWS_SHARED_CREDENTIALS_FILE=os.devnull,
            no_proxy="*",
        )
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="deferral-bench-")))
            self.minio = stack.enter_context(Minio())
            self.postgres = stack.enter_context(Postgres())
            self.redis = stack.enter_context(Redis())
            self.postgres.execute(AUDIT_TABLE)
            self.s3 = self.minio.client()
            for bucket in ("s3-prefix", "s3-spread", "s3-unlistable"):
                self.s3.create_bucket(Bucket=bucket)
            self._upload("s3-spread", (f"table-{index:05}/old/data" for index in range(1000)))
            self.push(stack.pop_all())
        return self

    def server(self, scenario: str) -> Server | None:
        if scenario.startswith("s3-"):
            return self.minio
        return {"audit": self.postgres, "sql": self.postgres, "redis": self.redis}.get(scenario)

    def connection(self, scenario: str, port: int | None = None) -> dict[str, Any]:
        """An Airflow connection to the scenario's server, or to a proxy's port in front of it."""
        server = self.server(scenario)
        if server is None:
            return {"conn_type": "fs", "extra": {"path": str(self.folder)}}
        if server is not self.minio:
            return server.connection(port=port or server.port)
        connection = server.connection()
        connection["extra"]["endpoint_url"] = f"http://{HOST}:{port or server.port}"
        if scenario == "s3-unlistable":
            role = self.minio.client("sts").assume_role(
                RoleArn="arn:aws:iam::000000000000:role/reader",
                RoleSessionName="reader",
                Policy=json.dumps(READ_BUT_NOT_LIST),
            )["Credentials"]
            connection |= {"login": role["AccessKeyId"], "password": role["SecretAccessKey"]}
            connection["extra"]["aws_session_token"] = role["SessionToken"]
        return connection

    def meet(self, scenario: str, run: str, indexes: Iterable[int]) -> None:
        names = [target(scenario, run, index) for index in indexes]
        server = self.server(scenario)
        if server is self.minio:
            self._upload(scenario, names)
        elif server is self.postgres:
            self.postgres.execute("INSERT INTO audit SELECT unnest(%s), 'success'", [names])
        elif server is self.redis:
            self.redis.client().mset(dict.fromkeys(names, 1))
        else:
            for name in names:
                (self.folder / name).parent.mkdir(exist_ok=True)
                (self.folder / name).touch()

    def _upload(self, bucket: str, keys: Iterable[str]) -> None:
        """MinIO unpacks an archive, so thousands of objects can arrive almost at once."""
        body = io.BytesIO()
        with tarfile.open(fileobj=body, mode="w") as archive:
            for key in keys:
                member = tarfile.TarInfo(key)
                member.size = 1
                archive.addfile(member, io.BytesIO(b"x"))
        extract = {"snowball-auto-extract": "true"}
        self.s3.put_object(Bucket=bucket, Key="all.tar", Body=body.getvalue(), Metadata=extract)
