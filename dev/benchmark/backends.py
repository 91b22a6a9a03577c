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

from .scenarios import ON_MINIO, target

AUDIT_TABLE = """
CREATE TABLE audit (job text PRIMARY KEY, status text);
INSERT INTO audit SELECT 'old-' || n, 'success' FROM generate_series(1, 100000) n;
ANALYZE audit;
"""
ANYBODY_MAY_READ = {
    "Version": "2012-10-17",
    "Statement": [
        {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject"], "Resource": ["arn:aws:s3:::http/*"]}
    ],
}
#: More than the sensor reads before it finds that listing does not pay, so a larger bucket costs it the same.
LAKE_OBJECTS = 8000
#: What the folder of the object storage waits already holds.
FOLDER_OBJECTS = 100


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
            for bucket in ON_MINIO:
                self.s3.create_bucket(Bucket=bucket)
            self.s3.put_bucket_policy(Bucket="http", Policy=json.dumps(ANYBODY_MAY_READ))
            self.push(stack.pop_all())
        return self

    def seed(self, scenario: str, run: str) -> None:
        """Add what is already there when the waits begin."""
        if scenario == "s3-lake":
            self._upload(scenario, (f"table-{n // 1000:05}/old/{n}" for n in range(LAKE_OBJECTS)))
        elif scenario == "s3-spread":
            self._upload(scenario, (f"table-{n:05}/old/data" for n in range(1000)))
        elif scenario == "object-storage":
            self._upload(scenario, (f"{run}/old-{n}" for n in range(FOLDER_OBJECTS)))

    def server(self, scenario: str) -> Server | None:
        if scenario in ON_MINIO:
            return self.minio
        return {"audit": self.postgres, "sql": self.postgres, "redis": self.redis}.get(scenario)

    def connection(self, scenario: str, port: int | None = None) -> dict[str, Any]:
        """An Airflow connection to the scenario's server, or to a proxy's port in front of it."""
        server = self.server(scenario)
        if server is None:
            return {"conn_type": "fs", "extra": {"path": str(self.folder)}}
        if scenario == "http":
            return {"conn_type": "http", "host": HOST, "port": port or server.port, "extra": {}}
        if server is not self.minio:
            return server.connection(port=port or server.port)
        connection = server.connection()
        connection["extra"]["endpoint_url"] = f"http://{HOST}:{port or server.port}"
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
