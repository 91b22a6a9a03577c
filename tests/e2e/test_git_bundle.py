"""What docs/guides/rolling-out.md says of git bundles, whose runs are pinned to a commit."""

import json
import re
import subprocess
import textwrap

import pytest

from dev.harness.environments import ROOT

pytestmark = [pytest.mark.e2e, pytest.mark.exhaustive, pytest.mark.timeout(600)]

PAGE = (ROOT / "docs/guides/rolling-out.md").read_text()
[OPEN_RUNS] = map(textwrap.dedent, re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL))
DAG_FILE = """
from airflow.providers.redis.sensors.redis_key import RedisKeySensor
from airflow.sdk import DAG
class OwnSensor(RedisKeySensor):
    def poke(self, context):  # which only a helper can run
        return super().poke(context)
{more}
with DAG("pinned"):
    OwnSensor(task_id="wait", redis_conn_id="redis_default", key="ready", poke_interval=1)
"""
WRAPPING = "from airflow_deferral_provider.sensors import deferrable\nOwnSensor = deferrable(OwnSensor)"


def test_a_run_needs_the_package_for_as_long_as_its_commit_imports_it(world, tmp_path):
    def git(*arguments):
        command = [
            "git",
            "-C",
            tmp_path,
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@localhost",
            *arguments,
        ]
        return subprocess.check_output(command, text=True).strip()

    def commit(more):
        (tmp_path / "pinned.py").write_text(DAG_FILE.format(more=more))
        git("add", ".")
        git("commit", "--quiet", "--message", "Change the DAG")
        return git("rev-parse", "HEAD")

    git("init", "--quiet", "--initial-branch", "main")
    importing = commit(WRAPPING)
    arguments = {"repo_url": str(tmp_path), "tracking_ref": "main", "refresh_interval": 1}
    bundle = {
        "name": "git",
        "classpath": "airflow.providers.git.bundles.git.GitDagBundle",
        "kwargs": arguments,
    }
    with world.airflow(AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST=json.dumps([bundle])) as airflow:
        airflow.env["AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH"] = str(airflow.home / "bundles")
        airflow.start()
        old = airflow.trigger("pinned")["pinned"]
        airflow.wait(lambda: old.xcom("wait", key="deferral_helper"), "a helper's poke of the checkout")

        reverted = commit("")
        airflow.wait(
            lambda: airflow.db.query("SELECT bundle_version FROM dag") == [(reverted,)], "a new parse"
        )
        assert airflow.db.query(OPEN_RUNS) == [("pinned", old.run_id, importing)]
        new = airflow.trigger("pinned")["pinned"]
        new.wait("running", "wait")
        world.redis.client().set("ready", 1)

        assert (old.finish(), new.finish(), airflow.db.query(OPEN_RUNS)) == ("success", "success", [])
        assert ("deferred" in old.task("wait").history, "deferred" in new.task("wait").history) == (
            True,
            False,
        )
