"""What `dev/bench chaos` does to the servers and the triggerers. Each fault lasts for its `with` block."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from dev.harness.airflow import Airflow
from dev.harness.proxy import Fault, Proxy
from dev.harness.servers import Postgres, Server


@contextmanager
def killed(*servers: Server) -> Iterator[None]:
    for server in servers:
        server.kill()
    yield
    for server in servers:
        server.start()


@contextmanager
def failing(fault: Fault, *proxies: Proxy) -> Iterator[None]:
    with ExitStack() as stack:
        for proxy in proxies:
            stack.enter_context(proxy.failing(fault))
        yield


@contextmanager
def rotated_password(airflow: Airflow, postgres: Postgres, login: str) -> Iterator[None]:
    password = secrets.token_hex(8)
    airflow.db.query(
        "UPDATE connection SET password = %s, is_encrypted = false WHERE login = %s", [password, login]
    )
    postgres.execute(f"ALTER ROLE {login} PASSWORD %s", [password])
    # Connections that are open would never notice.
    postgres.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = %s", [login])
    yield


@contextmanager
def killed_triggerer(airflow: Airflow, name: str) -> Iterator[None]:
    airflow.kill(name)
    yield
    airflow.start(name)


@contextmanager
def terminated_triggerer(airflow: Airflow, name: str) -> Iterator[None]:
    airflow.terminate(name)
    yield
    airflow.start(name)
