import atexit
import gc
import json
import logging
import os
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import certifi
import pytest

# Before anything imports Airflow or a cloud client.
for name in [name for name in os.environ if name.startswith(("AIRFLOW", "AWS_", "PG"))]:
    del os.environ[name]
home = tempfile.mkdtemp(prefix="deferral-tests-")
atexit.register(shutil.rmtree, home, ignore_errors=True)
# Each S3 client loads a whole bundle of certificates, which takes longer than its requests.
one_authority = Path(home, "authority.pem")
one_authority.write_text("".join(certifi.contents().partition("-----END CERTIFICATE-----")[:2]))
os.environ.update(
    AIRFLOW_HOME=home,
    AIRFLOW__CORE__FERNET_KEY="k" * 43 + "=",
    AIRFLOW__CORE__LOAD_EXAMPLES="False",
    AIRFLOW__METRICS__TIMER_UNIT_CONSISTENCY="True",
    AWS_EC2_METADATA_DISABLED="true",
    # For the whole process, because a client's thread can outlive its test and that test's patches.
    NO_GCE_CHECK="true",
    GCE_METADATA_IP="127.0.0.1:1",
    GCE_METADATA_HOST="127.0.0.1:1",
    SNOWFLAKE_DISABLE_PLATFORM_DETECTION="true",
    AWS_CA_BUNDLE=str(one_authority),
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    # A client that was given no endpoint stays on this machine.
    AWS_ENDPOINT_URL="http://127.0.0.1:1",
    # The commands fold their tables to this width, whichever terminal runs the tests.
    COLUMNS="160",
)

from hypothesis import HealthCheck, settings  # noqa: E402

from dev.harness import environments, more_servers, servers  # noqa: E402
from tests.certificates import new_certificate  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


def _server_fixture(name, make):
    @pytest.fixture(scope="session", name=name)
    def fixture():
        with make() as server:
            yield server

    return fixture


postgres = _server_fixture("postgres", lambda: servers.Postgres(cheap_logins=True))
redis = _server_fixture("redis", lambda: servers.Redis("--requirepass", "redis-s3cret-pw"))
moto = _server_fixture("moto", servers.Moto)
minio = _server_fixture("minio", servers.Minio)
mariadb = _server_fixture("mariadb", more_servers.MariaDB)
redis_cluster = _server_fixture("redis_cluster", more_servers.RedisCluster)


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with more_servers.PgBouncer(postgres) as server:
        yield server


@pytest.fixture(scope="session")
def foreign_package(tmp_path_factory):
    from tests.foreign import copy_backends

    return copy_backends(tmp_path_factory.mktemp("foreign"))


@pytest.fixture
def stack():
    with ExitStack() as exits:
        yield exits


@pytest.fixture
def define(monkeypatch):
    """Defines an Airflow connection for one test, and returns its id."""

    def define(connection, conn_id="source"):
        monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", json.dumps(connection))
        return conn_id

    return define


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    """
    Makes a text known to Airflow's masker, as looking up a connection does its password.

    However it learnt of them, the masker forgets a test's secrets afterwards.
    """
    from airflow_deferral_provider._airflow.sdk import redact

    masker = sys.modules[redact.__module__]._secrets_masker()
    monkeypatch.setattr(masker, "patterns", set(masker.patterns))
    monkeypatch.setattr(masker, "replacer", masker.replacer)
    return lambda text: masker.add_mask(text) or text


@pytest.fixture
def configure(monkeypatch):
    def configure(section="deferral", **options):
        for name, value in options.items():
            monkeypatch.setenv(f"AIRFLOW__{section}__{name}".upper(), str(value))

    return configure


@pytest.fixture
def quick_rechecks(monkeypatch):
    monkeypatch.setattr("airflow_deferral_provider._contract.pace.FALLBACK_INTERVAL", 0.5)
    monkeypatch.setattr("airflow_deferral_provider._contract.pace.SAFETY_INTERVAL", 1.0)


@pytest.fixture
def logs(monkeypatch, caplog):
    """What sensors and triggers log. Each Airflow version routes that differently, so it is rerouted here."""
    from airflow_deferral_provider._adoption.adopted import Adopted
    from airflow_deferral_provider.sensors import BaseDeferrableSensor
    from airflow_deferral_provider.triggers.base import ConditionTrigger

    logger = logging.Logger("task")
    logger.addHandler(caplog.handler)
    for owner in (BaseDeferrableSensor, Adopted, ConditionTrigger):
        monkeypatch.setattr(owner, "log", logger)

    class Logs:
        def at(self, level=None):
            records = [record for record in caplog.records if record.name == "task"]
            return [record.getMessage() for record in records if level in (None, record.levelname)]

        @property
        def warnings(self):
            return self.at("WARNING")

    return Logs()


@pytest.fixture(params=["poke", "reschedule", "deferred"])
def mode(request):
    """A sensor's arguments for each mode."""
    return {"deferrable": True} if request.param == "deferred" else {"mode": request.param}


@pytest.fixture
def backend(request):
    """Parametrised indirectly, with classes from `tests.backends`."""
    return request.param(request)


@pytest.fixture
def wall_clock(monkeypatch):
    """Sets the time of day forward. The monotonic clock runs on undisturbed."""
    real = time.time

    class WallClock:
        offset = 0.0

        def advance(self, seconds):
            self.offset += seconds

    clock = WallClock()
    monkeypatch.setattr("airflow_deferral_provider._triggerer.scheduler.group.HEARTBEAT", 0.1)
    monkeypatch.setattr(time, "time", lambda: real() + clock.offset)
    return clock


@pytest.fixture
def no_metadata_database(monkeypatch):
    """Connections come from the environment alone: these tests have no metadata database to ask."""
    from airflow.secrets.metastore import MetastoreBackend

    monkeypatch.setattr(MetastoreBackend, "get_connection", lambda *args, **kwargs: None)


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    return new_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(autouse=True)
def no_timed_blocking_check(monkeypatch):
    """A busy machine trips the harness's stopwatch. test_triggers.py finds blocking calls without one."""
    from airflow_deferral_provider.testing import SensorRun

    monkeypatch.setitem(SensorRun.__init__.__kwdefaults__, "max_block", 3600)


@pytest.fixture(autouse=True)
def prompt_first_checks(monkeypatch):
    """The watcher gathers first checks for a quarter of a second, which most tests would only sit out."""
    monkeypatch.setattr("airflow_deferral_provider._triggerer.scheduler.group.COALESCE", 0.02)


@pytest.fixture(autouse=True, scope="module")
def short_garbage_collections():
    """Each full collection would go through all of Airflow and every client library again."""
    gc.collect()
    gc.freeze()


def pytest_collection_modifyitems(config, items):
    """Leave out what an Airflow version or a backend refuses. Other tests show that it does."""
    from tests.versions import AIRFLOW

    def is_refused(item):
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if "mode" in params and "backend" in params and params["mode"] not in params["backend"].modes:
            return True
        return AIRFLOW < (3, 3) and item.get_closest_marker("airflow_3_3")

    def time_limit(item):
        mark = item.getparent(pytest.Module).get_closest_marker("timeout")
        return mark.args[0] if mark else 0

    config.hook.pytest_deselected(items=[item for item in items if is_refused(item)])
    # The modules that may take longest come first, so that none of them is left to run alone at the end.
    items[:] = sorted((item for item in items if not is_refused(item)), key=lambda item: -time_limit(item))


def pytest_ignore_collect(collection_path):
    """Some modules need an environment of their own, which lacks what the others import."""
    if not collection_path.name.startswith("test_"):
        return None
    path, here = str(collection_path.relative_to(environments.ROOT)), os.path.basename(sys.prefix)
    if here in environments.SPECIAL:
        return not path.startswith(environments.SPECIAL[here]) or None
    return path.startswith(tuple(environments.SPECIAL.values())) or None
