"""Azurite, a GCS emulator and an SFTP server, for the environment that has their clients."""

import asyncio
import base64
import json
import shutil
import socket
import subprocess
import sys
from abc import abstractmethod
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import quote

import asyncssh
from azure.storage.blob import BlobServiceClient

from .environments import ROOT, locked
from .process import HOST, Process
from .programs import cache
from .servers import Server

# The last release that runs on Node.js 20.
AZURITE = "azurite@3.35.0"


def azurite_program() -> Path:
    home = cache() / AZURITE
    with locked(cache() / "azurite.lock"):
        if not (home / ".installed").exists():
            if not shutil.which("npm"):
                raise RuntimeError("Azurite needs Node.js and npm")
            print(f"Installing {AZURITE} in {home}", file=sys.stderr)
            options = ["--no-audit", "--no-fund", "--no-package-lock", "--ignore-scripts", "--loglevel=error"]
            subprocess.run(["npm", "install", "--prefix", home, *options, AZURITE], check=True)
            (home / ".installed").touch()
    return home / "node_modules" / ".bin" / "azurite-blob"


class Store(Server):
    """A server of buckets."""

    @abstractmethod
    def create_bucket(self, bucket: str) -> None: ...

    @abstractmethod
    def put(self, bucket: str, key: str, body: bytes) -> None: ...

    @abstractmethod
    def connection_to(self, port: int) -> dict[str, Any]:
        """A connection through another port, such as a proxy's."""

    def _connection(self) -> dict[str, Any]:
        return self.connection_to(self.port)

    def _answers(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0


class Azurite(Store):
    account, key = "tests", base64.b64encode(b"azurite-s3cret-key").decode()

    def create_bucket(self, bucket: str) -> None:
        with self._client() as client:
            client.create_container(bucket)

    def put(self, bucket: str, key: str, body: bytes) -> None:
        with self._client() as client:
            client.get_blob_client(bucket, key).upload_blob(body, overwrite=True)

    def connection_to(self, port: int) -> dict[str, Any]:
        return {"conn_type": "wasb", "extra": {"connection_string": self._connection_string(port)}}

    def _connection_string(self, port: int) -> str:
        return (
            f"DefaultEndpointsProtocol=http;AccountName={self.account};AccountKey={self.key};"
            f"BlobEndpoint=http://{HOST}:{port}/{self.account};"
        )

    def _client(self) -> BlobServiceClient:
        return BlobServiceClient.from_connection_string(self._connection_string(self.port))

    def _launch(self) -> Process:
        address = ["--blobHost", HOST, "--blobPort", self.port]
        options = ["--disableTelemetry", "--skipApiVersionCheck", "--location", self.folder]
        accounts = ["env", f"AZURITE_ACCOUNTS={self.account}:{self.key}"]
        return Process([*accounts, azurite_program(), *address, *options], self.log)


class Gcs(Store):
    def create_bucket(self, bucket: str) -> None:
        self._post("/storage/v1/b?project=tests", json.dumps({"name": bucket}).encode(), "application/json")

    def put(self, bucket: str, key: str, body: bytes) -> None:
        self._post(f"/upload/storage/v1/b/{bucket}/o?uploadType=media&name={quote(key)}", body, "text/csv")

    def connection_to(self, port: int) -> dict[str, Any]:
        extra = {"is_anonymous": True, "project": "tests", "gcs.endpoint": f"http://{HOST}:{port}"}
        return {"conn_type": "google_cloud_platform", "extra": extra}

    def _post(self, target: str, body: bytes, content_type: str) -> None:
        with closing(HTTPConnection(HOST, self.port, timeout=30)) as http:
            http.request("POST", target, body, {"Content-Type": content_type})
            if (status := http.getresponse().status) != 200:
                raise RuntimeError(f"POST {target} got {status}")

    def _launch(self) -> Process:
        start = ["start", "--host", HOST, "--port", self.port]
        return Process([sys.executable, "-m", "gcp_storage_emulator", *start], self.log)


class Sftp(Store):
    """Its buckets are the folders at its root."""

    login, password = "sftp-user", "sftp-s3cret-pw"

    def create_bucket(self, bucket: str) -> None:
        (self.folder / bucket).mkdir()

    def put(self, bucket: str, key: str, body: bytes) -> None:
        (self.folder / bucket / key).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / bucket / key).write_bytes(body)

    def connection_to(self, port: int) -> dict[str, Any]:
        credentials = {"login": self.login, "password": self.password}
        return {"conn_type": "sftp", "host": HOST, "port": port, **credentials}

    def _launch(self) -> Process:
        serve = [sys.executable, "-m", "dev.harness.stores", self.port]
        return Process(["env", f"PYTHONPATH={ROOT}", *serve], self.log)


class _PasswordLogin(asyncssh.SSHServer):
    def password_auth_supported(self) -> bool:
        return True

    def validate_password(self, username: str, password: str) -> bool:
        return (username, password) == (Sftp.login, Sftp.password)


async def _serve_sftp(port: int, root: bytes) -> None:
    server = await asyncssh.listen(
        HOST,
        port,
        server_factory=_PasswordLogin,
        server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
        sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=root),
        gss_host=None,  # The default asks DNS.
    )
    await server.wait_closed()


if __name__ == "__main__":
    asyncio.run(_serve_sftp(int(sys.argv[1]), bytes(Path.cwd())))
