import json
import subprocess
import sys
from collections import Counter

import pytest

from airflow_deferral_provider.cli import main
from airflow_deferral_provider.cli._doctor.connections import examine
from airflow_deferral_provider.cli._doctor.deployment import Census, judge
from tests import backends
from tests.support import on
from tests.versions import AIRFLOW


@pytest.mark.parametrize(
    ("census", "open_files", "problems"),
    [
        ((2, 800, {}), 4096, {}),
        ((0, 5, {None: 5}), 4096, {"triggerers": "error"}),
        ((1, 5, {}), 4096, {"triggerers": "warning"}),
        ((2, 1100, {}), 4096, {"capacity": "warning"}),
        ((2, 2050, {None: 50}), 4096, {"capacity": "error"}),
        ((2, 5, {}), 1024, {"open files": "warning"}),
        ((2, 5, {"gpu": 3}), -1, {"queues": "error"}),
    ],
)
def test_each_problem_has_its_level_and_a_cure(census, open_files, problems):
    found = [
        f
        for f in judge(Census(*census[:2], Counter(census[2])), "capacity", 1000, open_files)
        if f.level != "ok"
    ]
    assert {finding.check: finding.level for finding in found} == problems
    assert all(finding.cure for finding in found)


@on(backends.Minio, backends.PostgresSql, backends.Redis, backends.Http)
def test_a_connection_that_works_is_down_or_has_the_wrong_password(backend):
    conn_id = backend.redefine()
    assert examine(conn_id).level == "ok"
    with backend.proxy.failing("refuse"):
        assert examine(conn_id).message.startswith("No answer")
    backend.redefine(password="the-wrong-password")
    if isinstance(backend, backends.Http):
        backend.server.reply("/", 401)
    finding = examine(conn_id)
    assert (finding.level, "Correct the connection" in finding.cure) == ("error", True)
    assert "the-wrong-password" not in finding.message


@on(backends.File)
def test_a_folder_that_is_not_mounted(backend):
    assert examine(backend.redefine()).level == "ok"
    assert examine(backend.redefine(extra={"path": str(backend.folder / "absent")})).level == "error"


def test_without_a_database_the_other_checks_still_run(capsys, configure, no_metadata_database):
    configure(max_outage="soon", on_late_callback="alerts.nowhere")
    assert main(["doctor", "--json", "--conn-id", "nowhere"]) == 1
    levels = {
        finding["check"]: finding["level"] for finding in json.loads(capsys.readouterr().out)["findings"]
    }
    assert levels == {
        "database": "error",
        "adopt_sensors": "note",
        "adopt_operators": "note",
        "default_deferrable": "note",
        "settings": "error",
        "on_late_callback": "warning",
        "extras": "ok",
        "interfaces": "ok",
        "connection nowhere": "error",
    }


@pytest.mark.slow
def test_airflow_has_the_command_from_3_2(tmp_path):
    command = [sys.executable, "-m", "airflow", "deferral", "migrate", str(tmp_path), "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    if AIRFLOW >= (3, 2):
        assert (result.returncode, json.loads(result.stdout)["changes"]) == (0, [])
    else:
        assert "invalid choice: 'deferral'" in result.stderr
