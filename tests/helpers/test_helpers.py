"""Real helper processes, given pokes that misbehave. tests/e2e/test_adoption.py has the rest of Airflow."""

import asyncio
import json
import os
import runpy
import signal
import textwrap
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import psutil
import pytest

from airflow_deferral_provider._checks import blocking
from airflow_deferral_provider._checks.poke_request import PokeRequest
from airflow_deferral_provider._triggerer.helpers import pool
from airflow_deferral_provider._triggerer.helpers.source import HelperSource
from dev.harness.contexts import PASSED_ON, as_a_worker_takes_it_down
from tests.servers.triggers.test_stored import RELEASES, deferred_as_stored
from tests.support import until

pytestmark = [pytest.mark.slow, pytest.mark.airflow_3_3]

HEADER = """\
import ctypes, os, subprocess, sys, time
from pathlib import Path
from airflow.sdk import DAG, BaseHook, get_current_context, task
HERE = Path(__file__).parent
"""
DAY = datetime(2025, 3, 4, tzinfo=UTC)


class Triggerer:
    def __init__(self, folder, runner):
        self.folder, self._runner = folder, runner

    def write(self, file="dag.py", top="", **pokes):
        """A DAG with one sensor for each body of a function."""
        tasks = "".join(
            f"@task.deferrable_sensor\ndef {name}(ds=None):\n{textwrap.indent(body, '    ')}\n{name}()\n"
            for name, body in pokes.items()
        )
        (self.folder / file).write_text(
            f"{HEADER}{top}with DAG('d') as dag:\n{textwrap.indent(tasks, '    ')}"
        )

    async def poke(self, task_id, file="dag.py", timeout=60):
        """An answer or a fault."""
        context, passed_on = (
            json.dumps(as_a_worker_takes_it_down("d", task_id, DAY)),
            json.dumps(PASSED_ON),
        )
        request = PokeRequest("one", None, None, file, context, passed_on, timeout)
        [result] = await self._runner.check([request._asdict()])
        return self._runner.fault(result) if isinstance(result, Exception) else result


def processes():
    """The fork server, and then its helpers."""
    found = []
    for process in psutil.Process().children(recursive=True):
        try:
            found += [process] if "provider._helpers " in " ".join(process.cmdline()) else []
        except psutil.NoSuchProcess:
            continue
    return found


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def triggerer(tmp_path, configure):
    configure("core", dags_folder=tmp_path)

    @asynccontextmanager
    async def triggerer(**settings):
        configure(**settings)
        runner = blocking.runner_for(HelperSource, None, {})
        await runner.open()
        try:
            yield Triggerer(tmp_path, runner)
        finally:
            await runner.close()
        await until(lambda: not processes())

    return triggerer


MISDEEDS = {
    "hangs": ("time.sleep(1000)", "no answer within 2 s (request_timeout)"),
    "spins": ("while True: pass", "no answer within 2 s (request_timeout)"),
    "floods": ("while True: print('x' * 9999); os.write(2, b'y' * 9999)", "no answer within 2 s"),
    "exits": ("os._exit(3)", "exited with status 3"),
    "quits": ("sys.exit(3)", "SystemExit: 3"),
    "crashes": ("ctypes.string_at(0)", "died (Segmentation fault)"),
    "eats": ("heap = b'x' * 600 * 2**20; time.sleep(1000)", "used more than 512 MiB"),
    "raises": ("next(iter([]))", "StopIteration"),
}


async def test_a_poke_that_misbehaves_harms_no_other(triggerer):
    async with triggerer() as here:
        here.write(
            healthy="return ds == '2025-03-04'", **{name: body for name, (body, _) in MISDEEDS.items()}
        )
        assert (await here.poke("healthy")).state == "found"
        for name, (_, message) in MISDEEDS.items():
            timeout = 2 if "no answer" in message else 15
            bad, good = await asyncio.gather(here.poke(name, timeout=timeout), here.poke("healthy"))
            assert (message in bad.message, good.state) == (True, "found"), (name, bad)
            assert bad.passing == ("no answer" in message)
        await until(lambda: len(processes()) <= 3)


async def test_what_a_poke_has_started_is_killed_with_it(triggerer):
    async with triggerer() as here:
        here.write(
            stuck="child = subprocess.Popen(['sleep', '1000'], start_new_session=True)\n"
            "(HERE / 'pid').write_text(str(child.pid))\nchild.wait()"
        )
        assert (await here.poke("stuck", timeout=2)).is_fault
        await until(lambda: is_gone(int((here.folder / "pid").read_text())))


async def test_output_is_masked_and_bounded(triggerer, define):
    define({"conn_type": "generic", "password": "poke-s3cret-pw"})
    async with triggerer() as here:
        here.write(
            chatty="print('with', BaseHook.get_connection('source').password)\n"
            "get_current_context()['task'].log.warning('%d left', 3)",
            verbose="print('é' * 10**6)",
        )
        assert (await here.poke("chatty")).output.endswith("\nwith ***\nWARNING - 3 left")
        assert (await here.poke("verbose")).output.endswith("é" * 1800 + " [cut]")
        assert len((await here.poke("verbose")).output) == len(" [cut]") + 2000


async def test_a_changed_file_or_module_is_loaded_afresh(triggerer):
    async with triggerer() as here:
        (here.folder / "beside.py").write_text("READY = False")
        here.write(wait="import beside\nreturn beside.READY")
        assert (await here.poke("wait")).state == "not_yet"
        (here.folder / "beside.py").write_text("READY = True")
        assert (await here.poke("wait")).state == "found"
        here.write(wait="return False")
        assert (await here.poke("wait")).state == "not_yet"


async def test_where_no_helper_can_do_it_the_fault_names_the_cause_and_the_cure(triggerer):
    async with triggerer() as here:
        here.write(
            swallows="try: get_current_context()['prev_start_date_success'].year\nexcept Exception: pass"
        )
        (here.folder / "broken.py").write_text("import only_on_workers")
        for task_id, file, cause, cure in [
            ("any", "absent.py", "it has no DAG file", "the same DAG files"),
            ("any", "broken.py", "No module named 'only_on_workers'", "the workers' packages"),
            ("other", "dag.py", "has no task d.other", "the workers' DAG files"),
            ("swallows", "dag.py", "may not ask Airflow for GetPrevSuccessfulDagRun", "Only workers"),
        ]:
            fault = await here.poke(task_id, file)
            assert (cause in fault.message, cure in fault.cure, fault.passing) == (True, True, False), fault


async def test_helpers_go_when_idle_and_outlive_no_fork_server(triggerer, monkeypatch):
    async with triggerer() as here:
        here.write(wait="return False")
        await here.poke("wait")
        fork_server, helper = processes()
        os.kill(fork_server.pid, signal.SIGKILL)
        await until(lambda: is_gone(helper.pid))
        monkeypatch.setattr(pool, "MAX_IDLE", 0.1)
        assert (await here.poke("wait")).state == "not_yet"
        await until(lambda: not processes())


async def test_a_helper_that_cannot_start_says_why(triggerer, monkeypatch):
    async with triggerer() as here:
        monkeypatch.setenv("AIRFLOW__LOGGING__LOGGING_CONFIG_CLASS", "nowhere.CONFIG")
        assert "a helper process cannot start" in (await here.poke("any")).message


@pytest.mark.parametrize(
    "wait", [wait for release in RELEASES for wait in release.get("waits_in_helpers", ())]
)
def test_a_stored_wait_resumes(wait, tmp_path, configure, wall_clock):
    configure("core", dags_folder=tmp_path)
    Triggerer(tmp_path, None).write(wait="return ds == '2025-03-04'")
    wall_clock.advance(wait["at"] - time.time())
    sensor = runpy.run_path(str(tmp_path / "dag.py"))["dag"].get_task("wait")
    run = deferred_as_stored(sensor, wait)
    run.context = {"ds": "2025-03-04"}
    assert (run.finish().state, run.worker_runs) == ("success", 1)
    assert (run.events[0].get("error"), bool(run.events[0]["saw"])) == (None, True)


async def test_dag_files_that_share_a_helper_keep_their_own_modules_and_environment(triggerer):
    async with triggerer() as here:
        for team in ("a", "b", "c"):
            (here.folder / team).mkdir()
            (here.folder / team / "team_config.py").write_text(f"TEAM = {team!r}")
            own_module = "" if team == "c" else "sys.path.append(str(HERE))\nfrom team_config import TEAM\n"
            here.write(
                f"{team}/dag.py",
                top=f"TEAM = os.environ['TEAM'] = {team!r}\n{own_module}",
                wait=f"return TEAM == os.environ['TEAM'] == {team!r}",
            )
        assert [(await here.poke("wait", f"{team}/dag.py")).state for team in "acabcb"] == ["found"] * 6
