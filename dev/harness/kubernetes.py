"""A real Kubernetes API server on etcd. It has no nodes, so the caller plays the kubelet."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import requests
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from .process import HOST, Process, free_port
from .programs import from_conda_forge
from .servers import Server, answers_http


class Etcd(Server):
    def _launch(self) -> Process:
        clients, peers = f"http://{HOST}:{self.port}", f"http://{HOST}:{free_port()}"
        options = {
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
            "unsafe-no-fsync": "true",
        }
        return Process([from_conda_forge("etcd") / "bin" / "etcd", *_as_flags(options)], self.log)

    def _answers(self) -> bool:
        return answers_http(self.port, "/health")

    def _connection(self) -> dict[str, Any]:
        return {"host": HOST, "port": self.port}


class Kubernetes(Server):
    token = "kube-s3cret-token"

    def __init__(self, etcd: Etcd) -> None:
        super().__init__()
        self._etcd, self._url = etcd, f"https://{HOST}:{self.port}"
        self._certificate = self.folder / "apiserver.crt"

    def pods(self, **labels: str) -> list[Any]:
        selector = ",".join(f"{name}={value}" for name, value in labels.items())
        return self._call("GET", "/api/v1/namespaces/default/pods", params={"labelSelector": selector})[
            "items"
        ]

    def run(self, pod: Any) -> None:
        self._report(pod, "Running", {"running": {"startedAt": _now()}})

    def end(self, pod: Any, exit_code: int) -> None:
        ended = {"exitCode": exit_code, "startedAt": _now(), "finishedAt": _now()}
        self._report(pod, "Failed" if exit_code else "Succeeded", {"terminated": ended})

    def _report(self, pod: Any, phase: str, state: Any) -> None:
        container = {"name": "base", "image": "job", "imageID": "", "ready": False, "restartCount": 0}
        self._call(
            "PATCH",
            f"/api/v1/namespaces/default/pods/{pod['metadata']['name']}/status",
            headers={"Content-Type": "application/merge-patch+json"},
            json={"status": {"phase": phase, "containerStatuses": [container | {"state": state}]}},
        )

    def _call(self, method: str, path: str, **arguments: Any) -> Any:
        with requests.Session() as http:
            http.trust_env, http.verify = False, str(self._certificate)
            http.headers["Authorization"] = f"Bearer {self.token}"
            response = http.request(method, self._url + path, timeout=30, **arguments)
        response.raise_for_status()
        return response.json()

    def _launch(self) -> Process:
        forms = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
        key = rsa.generate_private_key(65537, 2048).private_bytes(*forms, serialization.NoEncryption())
        (self.folder / "accounts.key").write_bytes(key)
        (self.folder / "tokens.csv").write_text(f"{self.token},airflow,airflow,system:masters\n")
        options = {
            "etcd-servers": f"http://{HOST}:{self._etcd.port}",
            "bind-address": HOST,
            "advertise-address": HOST,
            "endpoint-reconciler-type": "none",  # any other refuses a loopback address
            "secure-port": self.port,
            "cert-dir": self.folder,
            "token-auth-file": "tokens.csv",
            "service-account-key-file": "accounts.key",
            "service-account-signing-key-file": "accounts.key",
            "service-account-issuer": self._url,
            "disable-admission-plugins": "ServiceAccount",  # no controller is there to make one
        }
        server = from_conda_forge("kubernetes-server") / "bin" / "kube-apiserver"
        return Process([server, *_as_flags(options)], self.log)

    def _answers(self) -> bool:
        with suppress(OSError):
            return bool(self._call("GET", "/api/v1/namespaces/default"))
        return False

    def _connection(self) -> dict[str, Any]:
        cluster = {"server": self._url, "certificate-authority": str(self._certificate)}
        config = {
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "airflow", "user": {"token": self.token}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "airflow"}}],
            "current-context": "local",
        }
        return {
            "conn_type": "kubernetes",
            "extra": {"kube_config": json.dumps(config), "namespace": "default"},
        }


def _as_flags(options: dict[str, Any]) -> list[str]:
    return [f"--{name}={value}" for name, value in options.items()]


def _now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
