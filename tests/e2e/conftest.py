from contextlib import ExitStack

import pytest

from dev.harness.servers import Postgres
from tests.e2e.world import World


@pytest.fixture(scope="session")
def e2e_postgres():
    """One server for every Airflow, so that the metadata database is migrated once."""
    with Postgres(cheap_logins=True) as postgres:
        yield postgres


@pytest.fixture(scope="module")
def world(e2e_postgres, tmp_path_factory):
    with ExitStack() as stack:
        yield World(stack, e2e_postgres, tmp_path_factory.mktemp("files"))
