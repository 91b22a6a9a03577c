import json

import pytest

from dev.harness.airflow import BIN, Airflow

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(600)]


def test_it_counts_real_triggerers_and_triggers(e2e_postgres):
    def findings():
        report = airflow.home / "doctor.json"
        script = f'"{BIN}/airflow-deferral" doctor --json > "{report}"; test $? = 1'
        airflow.process("doctor", ["sh", "-c", script]).finish()
        return {each["check"]: each for each in json.loads(report.read_text())["findings"]}

    with Airflow(e2e_postgres) as airflow:
        airflow.db.query("INSERT INTO trigger (classpath, kwargs, created_date) VALUES ('a.B', '{}', now())")
        before = findings()
        assert before["triggerers"]["level"] == "error"
        assert before["capacity"]["message"].startswith("1 triggers, and room for 1000")
        airflow.db.query("DELETE FROM trigger")
        airflow.start("triggerer")
        after = findings()
        assert (after["triggerers"]["level"], after["queues"]["level"]) == ("warning", "ok")


def test_it_finds_a_connection_in_the_metadata_database(e2e_postgres, tmp_path):
    with Airflow(e2e_postgres) as airflow:
        airflow.store_connections({"landing": {"conn_type": "fs", "extra": {"path": str(tmp_path)}}})
        script = f'"{BIN}/airflow-deferral" doctor --json --conn-id landing > "{tmp_path}/report"; true'
        airflow.process("doctor", ["sh", "-c", script]).finish()
    assert json.loads((tmp_path / "report").read_text())["findings"][-1]["level"] == "ok"
