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
