"""Airflow 3's supervisor reports a run late if its output closes while its process is still there."""

import os
import select
import subprocess
import sys

import pytest

from airflow_deferral_provider._airflow.sdk import IS_AIRFLOW_2

TASK = """
import os, sys
from airflow_deferral_provider._airflow.worker import have_this_run_reported_promptly

os.dup2(int(sys.argv[1]), 1)
os.close(int(sys.argv[1]))
have_this_run_reported_promptly()
os.close(1)
print("closed", file=sys.stderr, flush=True)
sys.stdin.read()
"""


@pytest.mark.slow
def test_the_output_stays_open_until_the_process_has_gone():
    output, its_end = os.pipe()
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "pass_fds": [its_end]}
    with subprocess.Popen([sys.executable, "-c", TASK, str(its_end)], **pipes) as task:
        os.close(its_end)
        assert b"closed\n" in task.stderr
        has_closed = bool(select.select([output], [], [], 0)[0])
    with open(output, "rb") as rest:
        assert (has_closed, rest.read()) == (IS_AIRFLOW_2, b"")
