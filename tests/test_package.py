import importlib
import json
import pkgutil
import re
import subprocess
import sys
from importlib import metadata
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
from packaging.requirements import Requirement

import airflow_deferral_provider as package
from airflow_deferral_provider import operators, sensors, triggers
from airflow_deferral_provider._checks.settings import Settings
from airflow_deferral_provider.sources import LastingFault
from tests import backends
from tests.support import fails
from tests.versions import AIRFLOW

ROOT = Path(__file__).parent.parent
NAME = package.__name__
INFO = package.get_provider_info()
#: What the extras install.
OPTIONAL = [
    *("aiobotocore", "botocore", "boto3", "asyncpg", "psycopg", "psycopg2", "redis", "aiohttp", "jmespath"),
    "regex",
    "sqlglot",
    *(f"airflow.providers.{name}.hooks" for name in ("amazon", "postgres", "redis", "http")),
]

PUBLIC = {
    "": ["__version__", "get_provider_info"],
    ".sensors": [
        "AuditTableSensor", "BaseDeferrableSensor", "CheckSensor", "DateTimeSensor", "ExternalTaskSensor",
        "FileSensor", "HttpSensor", "MatchingSensor", "ObjectStorageSensor", "RedisKeySensor", "S3KeySensor",
        "SqlSensor", "TimeDeltaSensor", "TimeSensor", "deferrable",
    ],
    ".operators": ["HttpJobOperator"],
    ".triggers": [
        "AuditTableTrigger", "CheckTrigger", "DateTimeTrigger", "ExternalTaskTrigger", "FileTrigger",
        "HttpTrigger", "NewAuditRowTrigger", "NewFileTrigger", "NewS3ObjectTrigger", "ObjectStorageTrigger",
        "PokeTrigger", "RedisKeyTrigger", "S3KeyTrigger", "SourceTrigger", "SqlTrigger",
    ],
    ".cli": ["airflow_commands", "main"],
    ".sources": [
        "Answer", "Condition", "LastingFault", "Matches", "PassingFault", "Source", "Topics", "arguments",
        "causes", "class_names", "decode", "encode", "is_refused_certificate", "spell_time",
    ],
    ".sources.arguments": [
        "count", "function", "instant", "one_or_many", "present", "refuse", "seconds", "text",
    ],
    ".ui": ["WaitsPlugin"],
    ".testing": ["FakeClock", "FakeDag", "SensorRun", "run_sensor"],
}  # fmt: skip


def python(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("module", PUBLIC)
def test_public_names(module):
    assert importlib.import_module(NAME + module).__all__ == PUBLIC[module]


def test_the_manifest_fits_airflows_schema():
    jsonschema.validate(INFO, json.loads(files("airflow").joinpath("provider_info.schema.json").read_text()))
    assert INFO["versions"][0] == package.__version__


@pytest.mark.parametrize(
    ("section", "module"), [("sensors", sensors), ("operators", operators), ("triggers", triggers)]
)
def test_the_manifest_lists_the_code(section, module):
    listed = {name for entry in INFO[section] for name in entry["python-modules"]}
    assert listed == {getattr(module, name).__module__ for name in module.__all__}
    integrations = {entry["integration-name"] for entry in INFO["integrations"]}
    assert {entry["integration-name"] for entry in INFO[section]} <= integrations


def test_the_manifest_and_the_docs_list_the_settings():
    options = INFO["config"]["deferral"]["options"]
    defaults = {name: option["default"] for name, option in options.items()}
    numbers = {name: float(defaults[name]) for name, option in options.items() if option["type"] != "string"}
    assert numbers == Settings()._asdict()
    page = (ROOT / "docs/reference/configuration.md").read_text()
    assert dict(re.findall(r"^\| `(\w+)` \| `?([\d*]*)`? ?\|", page, re.MULTILINE)) == defaults


def test_this_environment_meets_every_requirement():
    """Most environments hold what Airflow's constraints pin, so installing there would move nothing."""
    requirements = [Requirement(text) for text in metadata.requires("airflow-deferral-provider")]
    needed = [each for each in requirements if not each.marker or each.marker.evaluate({"extra": "all"})]
    assert {"apache-airflow", "jmespath"} < {each.name for each in needed}
    assert [str(each) for each in needed if metadata.version(each.name) not in each.specifier] == []


@pytest.mark.parametrize("value", ["soon", "-1", "0", "nan"])
def test_a_bad_setting_is_named(configure, value):
    configure(request_timeout=value)
    with pytest.raises(LastingFault, match=f"request_timeout .* not '{value}'"):
        Settings.load()


@pytest.mark.slow
def test_airflow_lists_the_provider():
    command = [sys.executable, "-m", "airflow", "providers", "list", "--output", "plain"]
    assert "airflow-deferral-provider" in subprocess.run(command, capture_output=True, text=True).stdout


@pytest.mark.slow
def test_without_any_extra_every_module_imports_but_those_of_two_commands():
    modules = [module.name for module in pkgutil.walk_packages(package.__path__, f"{NAME}.")]
    commands = (f"{NAME}.cli._audit", f"{NAME}.cli._migrate")
    page = () if AIRFLOW >= (3, 1) else (f"{NAME}.ui._app", f"{NAME}._airflow.access")
    needed = [name for name in modules if not name.startswith(commands + page)]
    code = f"""
import importlib, sys
sys.modules.update(dict.fromkeys({OPTIONAL}))
from {NAME}._airflow.sdk import BaseSensorOperator
sys.modules["libcst"] = None  # only now, as Airflow 3's own operators import it
print(len([importlib.import_module(name) for name in {needed}]))
sys.stderr = sys.stdout
print([sys.modules["{NAME}.cli"].main([command, "."]) for command in ("audit", "migrate")])
"""
    output = python(code)
    assert str(len(needed)) in output.split()
    assert output.count("pip install 'airflow-deferral-provider[cli]'") == 2
    assert "[2, 2]" in output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "module", "extra"),
    [
        (backends.S3, "aiobotocore.session", "s3"),
        (backends.PostgresAudit, "airflow.providers.postgres.hooks.postgres", "postgres"),
        (backends.PostgresSql, "airflow.providers.postgres.hooks.postgres", "postgres"),
        (backends.SqliteSql, "airflow.providers.common.sql.hooks.sql", "sql"),
        (backends.Redis, "redis.asyncio", "redis"),
        (backends.Http, "jmespath", "http"),
        (backends.ObjectStorage, "s3fs", "s3fs"),
    ],
    indirect=["backend"],
)
def test_a_missing_extra_gives_the_command_that_installs_it(backend, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install 'airflow-deferral-provider[{extra}]'" in fails(backend.sensor(), on_wait=pytest.fail)


@pytest.mark.slow
def test_a_dag_file_loads_no_source_trigger_or_client():
    loaded = python(f"import sys, {NAME}.sensors; print(*sys.modules)").split()
    assert f"{NAME}.sensors.s3" in loaded
    heavy = ("aiobotocore", "botocore", "aiohttp", "watchfiles")
    ours = ("triggers", "_triggerer", "_checks", "_worker.run", "_airflow.external_task", "sources._source")
    backends = (f"_backends.{name}" for name in ("s3", "redis", "http", "file", "database"))
    heavy += tuple(f"{NAME}.{name}" for name in (*ours, *backends))
    assert [name for name in loaded if any(f"{name}.".startswith(f"{each}.") for each in heavy)] == []


def test_burn_loads_no_airflow():
    assert "airflow" not in python(f"import sys, {NAME}.cli._burn; print(*sys.modules)").split()
