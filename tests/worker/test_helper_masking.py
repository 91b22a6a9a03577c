"""A helper masks what it has been given, whether or not this Airflow's task process would."""

import subprocess
import sys

import pytest

from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2

HELPER = """
import airflow
from airflow.sdk.execution_time import comms, task_runner
from airflow_deferral_provider._airflow import helper_process
from airflow_deferral_provider._helpers.output import Output

UNSET = dict.fromkeys(("host", "schema", "login", "port", "extra"))
REPLIES = {
    "GetVariable": comms.VariableResult(key="api_password", value="in-a-variable"),
    "GetConnection": comms.ConnectionResult(conn_id="db", conn_type="x", password="in-a-connection", **UNSET),
}
helper_process.warm_up((output := Output()).handler)
helper_process.connect(lambda asked: {"reply": REPLIES[asked["type"]].model_dump(by_alias=True)})
send = task_runner.SUPERVISOR_COMMS.send
print("got", send(comms.GetVariable(key="api_password")).value, end=" ", file=output)
print("and", send(comms.GetConnection(conn_id="db")).password, file=output)
print(output.take())
"""


@pytest.mark.slow
@pytest.mark.skipif(IS_AIRFLOW_2, reason="there a helper reads the database, as a worker does")
def test_its_output_has_no_secret_of_a_variable_or_a_connection():
    done = subprocess.run([sys.executable, "-c", HELPER], capture_output=True, text=True)
    assert "got *** and ***" in done.stdout, done.stderr
