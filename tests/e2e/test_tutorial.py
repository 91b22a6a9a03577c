"""docs/tutorial.md, typed into one shell in a fresh copy of the repository."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from dev.harness.environments import ROOT
from dev.harness.process import Process, free_port

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(1500)]

#: Commands, and the output that the page shows straight after them, if it shows any.
STEP = re.compile(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


def until_it_prints(commands, shown):
    """A reader repeats a command until the output matches. "…" stands for any text."""
    pattern = "*".join(shlex.quote(part.strip()) for part in re.split("…|\n", shown))
    return f"""
        SECONDS=0
        until output=$({commands}) || true; [[ $output == *{pattern}* ]]; do
            if (( SECONDS > 240 )); then echo "$output"; exit 1; fi
            sleep 1
        done
        echo "$output"
    """


def test_the_tutorial_works_as_typed(tmp_path):
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tmp_path / name)
    port = free_port()
    page = (ROOT / "docs/tutorial.md").read_text().replace("8080", str(port))
    steps = STEP.findall(page)
    assert len(steps) == page.count("```sh")
    script = [until_it_prints(commands, shown) if shown else commands for commands, shown in steps]
    # The API server builds these routes on first use, which on a busy machine outlasts a task's patience.
    is_up = next(n for n, (commands, _) in enumerate(steps) if "monitor/health" in commands)
    script.insert(is_up + 1, f"curl --silent --fail http://127.0.0.1:{port}/execution/health")

    env = {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "_AIRFLOW"))}
    env |= {
        "PATH": f"{os.path.join(sys.base_prefix, 'bin')}{os.pathsep}{env['PATH']}",
        "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",  # The default asks DNS.
        "COLUMNS": "200",
        "no_proxy": f"127.0.0.1,{env.get('no_proxy', '')}",
    }
    Process(["bash", "-ec", "\n".join(script)], tmp_path / "tutorial.log", env).finish(timeout=1400)

    [log] = tmp_path.glob("tutorial/logs/dag_id=orders/run_id=first/task_id=load/*.log")
    assert "Loading 2 files" in log.read_text()
